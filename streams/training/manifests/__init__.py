"""Turns a job spec into a Kubeflow manifest, checks it, and brings a live job up to date."""
