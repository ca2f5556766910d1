"""Web retrieval as durable jobs on Apache Kafka."""
