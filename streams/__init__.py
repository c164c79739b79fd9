"""GPU scheduling and accounting for Kubernetes, from one event stream."""
