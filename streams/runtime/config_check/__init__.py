"""Holds a configuration against a cluster, for `config check`, `doctor` and `run`."""
