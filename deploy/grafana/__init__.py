"""Grafana dashboards. `python -m deploy.grafana` writes the files in `dashboards/`."""
