"""Topics, the client, the connector's transport and the sink."""
