"""The history as one viewer may see it.

Reports run on it unchanged: each table or view in their SQL is replaced by its policy.
"""

import logging
import re
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from copy import copy
from functools import cache, cached_property
from typing import NoReturn

import msgspec

from streams.access.policies import EVER_OWN, OWN, SHARED, WITH_LOAD
from streams.access.scope import Scope
from streams.errors import ForbiddenError
from streams.warehouse import Parameters, QueryError, Row, Warehouse
from streams.warehouse.admin.migrations import known_migrations
from streams.warehouse.base import Change, ReadOnlyWarehouse

log = logging.getLogger(__name__)

ANOTHER_JOB = "another job"

_SOURCE = re.compile(r"\b(FROM|JOIN|IN)\s+(?:\{(\w+):Identifier\}|`?([\w.]+)`?)", re.IGNORECASE)
_WITH_MESSAGES = {
    "scheduling_events",
    "all_scheduling_events",
    "jobs",
    "all_jobs",
    "queue_states",
    "ledger_run_events",
}
# The places where the scheduler names one job in what it says about another, within JSON at any depth.
_NAMED_JOB = re.compile(
    rb'(were reserved for |for the workers of |"for\\*":\\*")([^"\\][^"]*?)(?= has |[,;]|\\*")'
)
# Anyone can name a queue, so a job does not count that was refused there, or stopped before the queue was asked.
# The last few jobs of each user in each queue decide, so that the cost does not grow with the viewer's past.
_PLACES = f"""
    SELECT cluster, queue, user, max(type IN ('slotstream.job.placed', 'slotstream.job.started')
        OR type = 'slotstream.job.waiting' AND JSONExtractString(data, 'reason') NOT IN (
            'QueueNotAllowed', 'QueueNotFound', 'PodGroupNotFound', 'KindUnavailable', 'Unsupported')) AS used
    FROM ledger_run_events
    WHERE {EVER_OWN} AND (job_uid, cluster) IN (
        SELECT job_uid, cluster FROM ({OWN["ledger_all_runs"]}) ORDER BY last_ms DESC LIMIT 20 BY cluster, queue, user)
    GROUP BY cluster, queue, user"""


@cache
def _stored_names() -> frozenset[str]:
    schema = "".join(known_migrations().values())
    return frozenset(re.findall(r"\b(?:TABLE|VIEW) (?:IF NOT EXISTS )?(\w+)", schema))


class ScopedWarehouse(ReadOnlyWarehouse):
    """Serves one request. It takes the program's own SQL only, and cannot write."""

    def __init__(self, whole: Warehouse, scope: Scope) -> None:
        self._whole = whole
        self._scope = scope
        self._policies: Mapping[str, str] = OWN
        self._periods = scope.parameters()

    def with_all_load(self) -> Warehouse:
        wider = copy(self)
        wider._policies = WITH_LOAD
        return wider

    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        sql, replaced = self._confined(sql, parameters or {})
        values = {**(parameters or {}), **(self._periods if "{scope_" in sql else {})}
        values["scope_runs"] = values.get("runs", [])
        try:
            if "queue_states" in replaced:
                values |= self._places
            with closing(self._whole.lines(sql, values)) as pieces:
                yield from map(self._without_other_jobs, pieces) if replaced & _WITH_MESSAGES else pieces
        except QueryError as error:
            # ClickHouse's message may quote rows, or the members of other teams.
            log.warning("a report failed: %s", error)
            raise QueryError("ClickHouse refused the report; the cause is in the server's log") from None

    def _confined(self, sql: str, parameters: Parameters) -> tuple[str, set[str]]:
        """Put each table's policy in its place. Also returns the names that were replaced."""
        replaced = set()

        def replace(source: re.Match[str]) -> str:
            name = source[3] or str(parameters[source[2]])
            if name in self._policies:
                replaced.add(name)
                return f"{source[1]} ({self._policies[name]})"
            if "." in name or name in _stored_names() - SHARED:
                raise ForbiddenError(f"only an administrator may read {name}")
            return source[0]

        return _SOURCE.sub(replace, sql), replaced

    @cached_property
    def _places(self) -> Parameters:
        """The queues that the viewer's jobs have used, with those above them, and the users of those jobs."""
        rows = self._whole.query(_PLACES, {**self._periods, "scope_runs": []})
        tree = self._whole.query("SELECT DISTINCT cluster, queue, parent FROM queue_states")
        queues = above = {(row["cluster"], row["queue"]) for row in rows if row["used"]}
        while above:
            parents = {
                (row["cluster"], row["parent"]) for row in tree if (row["cluster"], row["queue"]) in above
            }
            above = parents - queues
            queues = queues | above
        return {
            "scope_queues": ["/".join(each) for each in queues],
            "scope_team": self._scope.team or "",
            # A budget without a user is the queue's.
            "scope_job_users": list({"", self._scope.user or "", *(row["user"] for row in rows)}),
        }

    def own_jobs(self, names: Collection[str]) -> set[str]:
        """Return those of the names, each `NAMESPACE/JOB`, that the viewer may see."""
        sql = "SELECT DISTINCT subject FROM ledger_all_runs WHERE subject IN {names:Array(String)}"
        rows = self.query(sql, {"names": list(names)})
        return {row["subject"] for row in rows}

    def anonymous(self, message: str) -> str:
        """Return a message of the scheduler's without the names of others' jobs."""
        return msgspec.json.decode(self._without_other_jobs(msgspec.json.encode(message)), type=str)

    def _without_other_jobs(self, piece: bytes) -> bytes:
        """Replace the names of jobs that the viewer may not see."""
        names = {_job_name(found) for found in _NAMED_JOB.finditer(piece)}
        if not names:
            return piece
        own = self.own_jobs(names)
        return b"\n".join(_anonymous(line, own) for line in piece.split(b"\n"))

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        self._refuse()

    def change(self, change: Change) -> list[Row]:
        self._refuse()

    def close(self) -> None:
        """The connection is the server's."""

    def _refuse(self) -> NoReturn:
        raise ForbiddenError("only an administrator may do that")


def _job_name(found: re.Match[bytes]) -> str:
    return found[2].replace(b"\\", b"").decode(errors="replace")


def _anonymous(row: bytes, own: set[str]) -> bytes:
    """Several jobs are numbered, because the causes that name them are the keys of a map."""
    numbers: dict[str, int] = {}

    def replace(found: re.Match[bytes]) -> bytes:
        if (name := _job_name(found)) in own:
            return found[0]
        number = numbers.setdefault(name, len(numbers) + 1)
        return found[1] + ANOTHER_JOB.encode() + (b" (%d)" % number if number > 1 else b"")

    return _NAMED_JOB.sub(replace, row)
