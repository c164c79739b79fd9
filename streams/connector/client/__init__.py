"""Talks to the API server: credentials, discovery, retries and its clock."""
