"""Chooses a node and cards for each pod of a request."""
