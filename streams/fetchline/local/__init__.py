"""The local broker: real Apache Kafka on loopback, with no Docker."""
