"""All direct use of aiokafka: connections, metadata, topics, the reader and the producers."""
