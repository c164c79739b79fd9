"""The only code that talks to an API server."""

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.connector.connector import Connector
from streams.connector.leader_election import LeaseLostError
from streams.pipeline.transport import Resume

__all__ = ["ApiError", "Connector", "KubeClient", "LeaseLostError", "Resume", "api_path"]
