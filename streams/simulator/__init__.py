"""Runs workloads through the real engine, on a virtual cluster and clock."""
