"""Creates and reads Kubeflow jobs and their logs, for `slotstream job`."""
