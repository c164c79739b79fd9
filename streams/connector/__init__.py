"""The only code that talks to an API server."""

from streams.connector.client import ApiError, KubeClient, api_path
from streams.connector.connector import Connector, Resume
from streams.connector.lease import LeaseLostError

__all__ = ["ApiError", "Connector", "KubeClient", "LeaseLostError", "Resume", "api_path"]
