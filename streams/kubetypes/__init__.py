"""The fields of Kubernetes objects that slotstream uses. Whatever is not declared here is pruned."""
