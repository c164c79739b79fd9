"""Generated workloads and simulated kubelets."""
