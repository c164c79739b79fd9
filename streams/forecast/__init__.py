"""Answers when a job would start, by running the real engine on a copy of a live cluster's state."""
