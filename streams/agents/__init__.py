"""The Kafka side: topics, the Faust worker with its tables, the sink, and the connector's link."""
