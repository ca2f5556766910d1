"""The log, on real Kafka through aiokafka."""
