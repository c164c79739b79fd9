"""Grafana dashboards. `python -m tools.dashboards` writes the files in `deploy/grafana/dashboards`."""
