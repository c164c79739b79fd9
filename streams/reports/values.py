"""The values by which a report can be filtered."""

from typing import Literal

from streams.answers.keys import CAPACITY_KEYS, NONE, USAGE_KEYS
from streams.answers.query import ReportQuery
from streams.errors import InvalidInputError
from streams.reports.usage import usage_report
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.values import distinct_values


def recorded_values(
    warehouse: Warehouse, billing: BillingSettings, query: ReportQuery, *, of_nodes: bool
) -> set[str]:
    """Return the values that the query's one key has ever had: on allocations, or else on nodes."""
    key, *others = query.keys(CAPACITY_KEYS if of_nodes else USAGE_KEYS, "user")
    if others:
        raise InvalidInputError("give one key")
    if key == "team":
        # A team depends on the time of the use: a namespace's later team may have had none, and be another viewer's.
        return {row["key"] for row in usage_report(warehouse, billing, query).rows}
    view: Literal["allocations", "node_capacity"] = "node_capacity" if of_nodes else "allocations"
    found = distinct_values(warehouse, view, [key], query.cluster, query.max_rows + 1)
    if len(found) > query.max_rows:
        raise InvalidInputError(f"{key} has had over {query.max_rows:,} values")
    return {value or NONE for (value,) in found}
