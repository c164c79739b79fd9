"""The HTTP API and the page."""

from streams.api.routes.config import Config, LogConfig
from streams.api.routes.health import Health
from streams.api.server import serve

__all__ = ["Config", "Health", "LogConfig", "serve"]
