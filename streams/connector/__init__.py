"""The only code that talks to an API server."""

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.connector.connector import Connector, Resume
from streams.connector.leader_election import LeaseLostError

__all__ = ["ApiError", "Connector", "KubeClient", "LeaseLostError", "Resume", "api_path"]
