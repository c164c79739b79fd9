"""What running with and without Kafka share: driving the engine, retrying, and storing its output."""
