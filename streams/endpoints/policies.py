"""The scheduling policies that the clusters have had. They name every queue, so only administrators see them."""

import msgspec

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import policies as questions
from streams.questions.base import InCluster
from streams.questions.policies import PolicyVersion
from streams.timestamps import format_time
from streams.warehouse.queries.policies import query_policy_changes


@endpoint(questions.history, "The versions of the scheduling policy, the oldest first")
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
