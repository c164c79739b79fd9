"""Keeps room for jobs that cannot start yet."""
