"""Filters for persistent volumes."""
