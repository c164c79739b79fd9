"""Posts scheduling events to the webhooks that the configuration names."""
