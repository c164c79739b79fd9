"""Tracks bindings and evictions from the decision until the watch confirms them."""
