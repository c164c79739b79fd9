"""Writes the DRA allocations that a decision chose, and takes them back."""
