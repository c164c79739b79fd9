"""The HTTP API and the page."""

from streams.api.config import Config, LogConfig
from streams.api.health import Health
from streams.api.server import serve

__all__ = ["Config", "Health", "LogConfig", "serve"]
