"""The values by which a report can be filtered."""

from typing import Literal

from streams.answers.keys import CAPACITY_KEYS, NONE, USAGE_KEYS
from streams.answers.query import ReportQuery
from streams.errors import InvalidInputError
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.values import distinct_values


def recorded_values(
    warehouse: Warehouse, billing: BillingSettings, query: ReportQuery, *, of_nodes: bool
) -> set[str]:
    """Return the values that the query's one key has ever had: on allocations, or else on nodes."""
    key, *others = query.keys(CAPACITY_KEYS if of_nodes else USAGE_KEYS, "user")
    if others:
        raise InvalidInputError("give one key")
    stored = ["namespace", "user"] if key == "team" else [key]
    view: Literal["allocations", "node_capacity"] = "node_capacity" if of_nodes else "allocations"
    found = distinct_values(warehouse, view, stored, query.cluster, query.max_rows + 1)
    if len(found) > query.max_rows:
        raise InvalidInputError(f"{key} has had over {query.max_rows:,} values")
    if key != "team":
        return {value or NONE for (value,) in found}
    tariff = find_tariff(warehouse, billing)
    return {tariff.team(time, *owner) or NONE for time in {0, *tariff.team_changes} for owner in found}
