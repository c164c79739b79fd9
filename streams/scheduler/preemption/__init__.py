"""Chooses the pods to evict."""
