"""Puts connector, engine and warehouse together: in one process, or over Kafka."""
