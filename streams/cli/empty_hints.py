"""Explains why a report is empty."""

from dataclasses import replace

from streams.answers.keys import NONE, USAGE_KEYS, WASTE_KEYS
from streams.cli.render.output import note
from streams.cli.sources import Source
from streams.errors import InvalidInputError
from streams.questions import accounting, billing
from streams.questions.base import Parameters
from streams.questions.clusters import clusters
from streams.timestamps import format_time, parse_time
from streams.validation import closest

_WITH_FIXED_VALUES = ("verified", "cause", "reason")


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


def refuse_unknown_filters(
    source: Source, asked: accounting.Range, *, is_empty: bool, of_capacity: bool = False
) -> None:
    """Refuse a filter's value that was never recorded, because a misspelt name looks like one that used nothing.

    Only the names that the viewer may see count.
    """
    for key, values in replace(asked.query(), cluster=None).filter_values({*USAGE_KEYS, *WASTE_KEYS}).items():
        if key in _WITH_FIXED_VALUES or not (is_empty or len(values) > 1):
            continue
        known = _recorded_values(source, asked.cluster, key, of_capacity)
        if unknown := [each for each in values if known and each not in known and each != NONE]:
            meant = closest(unknown[0], known)
            hint = f"did you mean {meant}?" if meant else f"`--by {key}` without that filter lists them"
            message = f"nothing was ever recorded with {key}={unknown[0][:80]}: {hint}"
            if is_empty:
                raise InvalidInputError(message)
            # A script may list all of a team's members, of whom one has yet to run a job.
            note(f"Warning: {message}")


def _recorded_values(source: Source, cluster: str | None, key: str, of_capacity: bool) -> set[str]:
    """Empty if they cannot be told."""
    try:
        known = set(
            source.ask(accounting.values, accounting.Key(cluster=cluster, key=key, nodes=of_capacity))
        )
    except InvalidInputError:
        return set()  # There are more than a report may have.
    if key == "team":
        # A team that has used nothing yet is no mistake.
        versions = source.ask(billing.history, Parameters())
        known |= {team.name for version in versions for team in version.billing.teams}
    return known
