"""The parts that report queries share: which rows, cut into which slices of time, under which keys.

Users' text reaches ClickHouse only as parameters.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from streams.answers.keys import NONE
from streams.warehouse.queries.clusters import scope
from streams.warehouse.queries.snapshot import Snapshot

# The SQL of each key with one value for an allocation. Labels have several, and are handled apart.
_COLUMNS = {
    "total": "'total'",
    "user": "user",
    "pool": "pool",
    "namespace": "namespace",
    "queue": "queue",
    "model": "model",
    "job": "if(job = '', '', concat(namespace, '/', job))",
    "workload": "if(workload = '', '', concat(namespace, '/', workload))",
    "cluster": "cluster",
    "node": "node",
    "kind": "workload_kind",
    "instance-type": "instance_type",
    "capacity-type": "capacity_type",
    "zone": "zone",
    "verified": "if(verified, 'yes', 'no')",
}
_MADE_FROM = {
    "total": (),
    "job": ("namespace", "job"),
    "workload": ("namespace", "workload"),
    "verified": ("verified",),
}


def is_label(key: str) -> bool:
    return key.partition(":")[0] == "label"


def columns_behind(key: str) -> Sequence[str]:
    """The stored columns from which a key is computed."""
    return ("labels",) if is_label(key) else _MADE_FROM.get(key, (_COLUMNS[key],))


@dataclass(slots=True)
class Selection:
    """Builds the SQL for a report's range, slices and filters, and collects its parameters."""

    cuts: Sequence[int]
    """Rising instants. Each two neighbours bound a slice, and the outer two bound the whole."""
    filters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By key, the values of which a row must have one."""
    snapshot: Snapshot | None = None
    """Set if several queries must agree, although the ledger grows between them."""
    parameters: dict[str, Any] = field(default_factory=dict, init=False)
    """The values of the placeholders in the SQL that this selection has built."""

    def __post_init__(self) -> None:
        clusters = self.filters.get("cluster", ())
        self.parameters |= scope(clusters[0] if len(clusters) == 1 else None)
        self.parameters |= {"start": self.cuts[0], "end": self.cuts[-1]}

    def _bind(self, value: Any, kind: str) -> str:
        name = f"p{len(self.parameters)}"
        self.parameters[name] = value
        return f"{{{name}:{kind}}}"

    def _labels(self, key: str) -> str:
        values = "labels"
        if name := key.partition(":")[2]:
            prefix = self._bind(f"{name}=", "String")
            values = f"""arrayMap(
                label -> ifNull(nullIf(substring(label, length({prefix}) + 1), ''), '(empty)'),
                arrayFilter(label -> startsWith(concat(label, '='), {prefix}), labels))"""
        return f"emptyArrayToSingle(arrayDistinct({values}))"

    def keys(self, keys: Sequence[str]) -> dict[str, str]:
        """The SQL of a column `key_N` for each key, empty where a row has no value.

        A row is repeated for each of its labels.
        """
        return {
            f"key_{number}": f"arrayJoin({self._labels(key)})" if is_label(key) else _COLUMNS[key]
            for number, key in enumerate(keys)
        }

    def repeated(self, keys: Sequence[str]) -> dict[str, str]:
        """The SQL of the column `repeated`, true for all but one copy of a row. Only label keys make copies."""
        later = [
            f"key_{number} != {self._labels(key)}[1]" for number, key in enumerate(keys) if is_label(key)
        ]
        return {"repeated": " OR ".join(later)} if later else {}

    def as_of_snapshot(self, view: str) -> str:
        """A view of allocations or nodes, in which what was open at the snapshot ends at its mark."""
        view = str(self.parameters.get(view, view))
        if not self.snapshot:
            return view
        clusters = self._bind(self.snapshot.clusters, "Array(String)")
        mark, last_end = (
            f"transform(cluster, {clusters}, {self._bind(times, 'Array(Int64)')}, toInt64(0))"
            for times in (self.snapshot.marks, self.snapshot.last_ends)
        )
        was_open = f"has({clusters}, cluster) AND ifNull(end_ms > {last_end}, true)"
        return f"(SELECT * REPLACE (if({was_open}, greatest(start_ms, {mark}), until_ms) AS until_ms) FROM {view})"

    def renamed(self, clusters: Mapping[str, str]) -> str:
        """The SQL of a row's cluster, with these names replaced."""
        if not clusters:
            return "cluster"
        old, new = (self._bind(list(each), "Array(String)") for each in (clusters, clusters.values()))
        return f"transform(toString(cluster), {old}, {new}, toString(cluster))"

    def condition(self, only: Collection[str] | None = None) -> str:
        """The SQL condition for all filters, or for those on the keys in `only`."""
        conditions = ["true"]
        for key, values in self.filters.items():
            if only is not None and key not in only:
                continue
            wanted = self._bind([*values, ""] if NONE in values else list(values), "Array(String)")
            conditions.append(
                f"hasAny({self._labels(key)}, {wanted})" if is_label(key) else f"{_COLUMNS[key]} IN {wanted}"
            )
        return " AND ".join(conditions)

    def allocations(
        self, only: Collection[str] | None = None, columns: Iterable[str] = ("*",), where: str = "true"
    ) -> str:
        """A subquery of the allocations that pass the filters and overlap the range. `where` tests `created_ms`."""
        # The table is sorted by creation. Most of what overlaps was created within the same time; the rest,
        # however old, is found among the stored versions by their index.
        return f"""(
            SELECT {", ".join(dict.fromkeys(columns))} FROM {self.as_of_snapshot("allocations")}
            WHERE start_ms < {{end:Int64}} AND (until_ms > {{start:Int64}} OR start_ms >= {{start:Int64}})
                AND {self.condition(only)} AND {self._of_named_jobs(only)} AND {where}
                AND (created_ms BETWEEN {{start:Int64}} AND {{end:Int64}} OR created_ms IN (
                    SELECT created AS created_ms FROM ledger_allocations
                    WHERE created NOT BETWEEN {{start:Int64}} AND {{end:Int64}} AND start < {{end:Int64}} AND {where}
                        AND (`end` IS NULL OR `end` > {{start:Int64}} OR start >= {{start:Int64}})))
        )"""

    def _of_named_jobs(self, only: Collection[str] | None) -> str:
        """A condition that follows from a filter on jobs, and spares ClickHouse the versions of all others."""
        jobs = self.filters.get("job") if only is None or "job" in only else None
        if not jobs or NONE in jobs:
            return "true"
        names = self._bind([job.partition("/")[2] for job in jobs], "Array(String)")
        return f"created_ms IN (SELECT created FROM ledger_allocations WHERE job IN {names})"

    def _even_step(self) -> tuple[int, int] | None:
        """The origin and length of the slices if they are evenly spaced, else None.

        The outer two may be shorter.
        """
        lengths = [later - earlier for earlier, later in pairwise(self.cuts)]
        step = max(lengths)
        return (self.cuts[1] - step, step) if step and set(lengths[1:-1]) <= {step} else None

    def cut_array(self) -> str:
        """The SQL of the cuts."""
        # As differences they take half the room, and a server limits the size of a parameter.
        self.parameters["steps"] = [later - earlier for earlier, later in pairwise([0, *self.cuts])]
        return "arrayCumSum({steps:Array(Int64)})"

    def slice_of(self, instant: str) -> str:
        """The number, from 0, of the slice that holds an instant."""
        if even := self._even_step():  # Dividing is faster than searching.
            bits = 16 if len(self.cuts) < 2**16 else 32
            return f"toUInt{bits}(intDiv({instant} - {even[0]}, {even[1]}))"
        cuts = self.cut_array()
        return f"transform(roundDown({instant}, {cuts}), {cuts}, range({len(self.cuts)}), 0)"

    def _slice_bounds(self) -> tuple[str, str]:
        if even := self._even_step():
            start = f"{even[0]} + toInt64(slice) * {even[1]}"
            return start, f"{start} + {even[1]}"
        return f"{self.cut_array()}[slice + 1]", f"{self.cut_array()}[slice + 2]"

    def sliced(self, intervals: str) -> str:
        """A subquery with a row for each slice that a row of `intervals` overlaps.

        It adds the columns `slice`, `from_ms` and `to_ms` to those it finds, which include `start_ms` and
        `until_ms`.
        """
        first, last = "greatest(start_ms, {start:Int64})", "least(until_ms, {end:Int64})"
        if len(self.cuts) == 2:
            return f"""(
                SELECT *, 0 AS slice, {first} AS from_ms, {last} AS to_ms
                FROM {intervals} WHERE from_ms < to_ms
            )"""
        return self.split(
            f"(SELECT *, {first} AS first_ms, {last} AS last_ms FROM {intervals} WHERE first_ms < last_ms)"
        )

    def split(self, intervals: str) -> str:
        """Like `sliced`, for rows whose `first_ms` and `last_ms` are within the range, and may be equal."""
        start, end = self._slice_bounds()
        last = self.slice_of("greatest(first_ms, last_ms - 1)")
        return f"""(
            SELECT *, slice, greatest(first_ms, {start}) AS from_ms, least(last_ms, {end}) AS to_ms
            FROM {intervals} ARRAY JOIN range({self.slice_of("first_ms")}, {last} + 1) AS slice
        )"""
