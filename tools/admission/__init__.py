"""Generates the admission policies of the Helm chart: `python -m tools.admission`."""
