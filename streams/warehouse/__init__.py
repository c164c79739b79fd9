"""The history in ClickHouse, embedded or on a server. The only package that talks to it."""

from streams.warehouse.backends.open import open_warehouse
from streams.warehouse.base import Parameters, QueryError, Row, Warehouse

__all__ = ["Parameters", "QueryError", "Row", "Warehouse", "open_warehouse"]
