"""The questions that can be put to the history. A command asks them directly, or through the HTTP API."""
