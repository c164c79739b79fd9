"""Explains why a report is empty."""

from streams.cli.sources import Source
from streams.endpoints.base import Parameters
from streams.endpoints.clusters import clusters
from streams.timestamps import format_time, parse_time


def why_empty(source: Source, cluster: str | None, otherwise: str) -> str:
    """Say why there are no rows. A misspelt cluster is pointed out, because it looks like an idle one."""
    marks = {each.cluster: parse_time(each.known_until) for each in source.ask(clusters, Parameters())}
    if not marks:
        return f"{otherwise} No cluster has been stored yet: see the log of `slotstream run`."
    if cluster is not None and cluster not in marks:
        return f"The history has no cluster {cluster}: give --cluster one of {', '.join(sorted(marks))}."
    return (
        f"{otherwise} The history ends at {format_time(marks[cluster] if cluster else max(marks.values()))}."
    )
