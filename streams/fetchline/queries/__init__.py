"""The operator's questions and actions, answered from Kafka through a local SQLite cache."""
