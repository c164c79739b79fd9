"""The only code that talks to an API server."""

from streams.connector.client import ApiError, KubeClient, api_path

__all__ = ["ApiError", "KubeClient", "api_path"]
