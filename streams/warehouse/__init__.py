"""The history in ClickHouse, embedded or on a server. The only package that talks to it."""

from streams.warehouse.backends.open import open_warehouse
from streams.warehouse.backends.relay import RELAY_PATH, QueryRelay
from streams.warehouse.base import Parameters, QueryError, Row, Warehouse

__all__ = ["RELAY_PATH", "Parameters", "QueryError", "QueryRelay", "Row", "Warehouse", "open_warehouse"]
