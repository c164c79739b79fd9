"""Answers the `questions`, for a command that has the history and for the HTTP API alike."""
