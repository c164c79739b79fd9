"""The scheduling policies that the clusters have had. They name every queue, so only administrators see them."""

from typing import Any

import msgspec

from streams.endpoints.base import InCluster, endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.timestamps import format_time
from streams.warehouse.queries.policies import query_policy_changes


class PolicyVersion(Message):
    cluster: str
    version: int
    time: str
    source: str
    changes: list[str]
    scheduling: dict[str, Any]


@endpoint("/api/v1/config/history", "The versions of the scheduling policy, the oldest first")
def history(reader: Reader, params: InCluster) -> list[PolicyVersion]:
    return [
        PolicyVersion(
            row["cluster"],
            row["version"],
            format_time(row["time_ms"]),
            row["source"],
            row["changes"],
            msgspec.json.decode(row["scheduling"]),
        )
        for row in query_policy_changes(reader.warehouse, params.cluster)
    ]
