"""Allocates the devices of Dynamic Resource Allocation. docs/dra.md has the rules."""
