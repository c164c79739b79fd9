"""What a viewer with a scope reads in place of each table and view. One that is not listed cannot be read."""

from streams.access.scope import EDGES, PERIODS
from streams.timestamps import LATEST
from streams.warehouse.queries.rollup import AMOUNTS, ROLLUP, uncut_by

OTHER = "(other)"
"""Stands for the names of a pod that is not the viewer's."""

SHARED = frozenset(
    (
        *("clusters", "gaps", "ledger_twins", "ledger_families", "ledger_days"),
        *("ledger_nodes", "node_capacity", "all_node_capacity"),
        # Reports need all the rules to name a team. The one endpoint that shows them leaves other teams out.
        "billing_rules",
        # These name queues and the UIDs of jobs, which no endpoint passes on to a viewer with a scope.
        *("ledger_idle_causes", "ledger_unallocated"),
    )
)
"""Read as they are."""

_CUT_TIMES = """scope_start AS start_ms, scope_until AS until_ms,
    fromUnixTimestamp64Milli(scope_start, 'UTC') AS start_at,
    fromUnixTimestamp64Milli(scope_until, 'UTC') AS until_at"""
_CUT_END = ", if(scope_period.2 <= until_ms, scope_period.2, end_ms) AS scope_end"
_HOURS = "(scope_until - scope_start) / 3600000"


def _own_within(first: str, last: str) -> str:
    return f"arrayExists(each -> each.3 AND each.1 <= {last} AND each.2 > {first}, {PERIODS})"


def _own_at(instant: str) -> str:
    return _own_within(instant, instant)


EVER_OWN = _own_within("0", str(LATEST))
"""The condition that a row's namespace or user is the viewer's at some time."""


def _pieces(view: str, more: str = "") -> str:
    """The view's intervals, cut wherever they pass to or from the viewer."""
    return f"""(
        SELECT *, scope_period.3 AS scope_own, greatest(start_ms, scope_period.1) AS scope_start,
            least(until_ms, scope_period.2) AS scope_until {more}
        FROM {view} ARRAY JOIN {PERIODS} AS scope_period
        WHERE start_ms < scope_period.2 AND (until_ms > scope_period.1 OR start_ms >= scope_period.1))"""


def _allocations(view: str) -> str:
    return f"""
        SELECT * REPLACE ({_CUT_TIMES}, scope_end AS end_ms, fromUnixTimestamp64Milli(scope_end, 'UTC') AS end_at,
            toBool(scope_end IS NULL) AS open, {_HOURS} AS hours,
            gpus * (scope_until - scope_start) / 3600000 AS gpu_hours)
        FROM {_pieces(view, _CUT_END)} WHERE scope_own"""


def _load(view: str) -> str:
    """Everyone's allocations. The columns are listed, so that a new one is not shown by accident."""
    names = (
        f"if(scope_own, {name}, '{OTHER}') AS {name}" for name in ("namespace", "pod", "job", "user", "queue")
    )
    return f"""
        SELECT cluster, node, pool, model, instance_type, capacity_type, zone, segment, estimated, outcome,
            job_uid, gpus, cpu_milli, memory_bytes, created_ms, running_ms, terminating_ms,
            scope_start AS start_ms, scope_until AS until_ms, scope_end AS end_ms, {", ".join(names)},
            if(scope_own, uid, hex(sipHash64(uid))) AS uid,
            -- Beside amounts, a request holds the names of the pod's ResourceClaims.
            mapFilter((name, amount) -> scope_own OR name != 'resourceClaims' AND match(amount, '^[0-9.]+$'),
                gpu_request) AS gpu_request,
            concat('{{', arrayStringConcat(arrayMap(
                -- Pods of one group share a card, so the group must stay the same for all of them.
                each -> concat('"', each.1, '":',
                    if(each.1 = 'group', concat('"', hex(sipHash64(each.2)), '"'), each.2)),
                arrayFilter(
                    each -> scope_own OR each.1 IN ('dialect', 'cards', 'memory', 'cores', 'group', 'reservation'),
                    JSONExtractKeysAndValuesRaw(gpu_details))), ','), '}}') AS gpu_details
        FROM {_pieces(view, _CUT_END)}"""


def _runs(view: str) -> str:
    """The runs that were the viewer's at some time, going by each run's last user.

    A query with the parameter `runs` sees no others, which spares it a search through them all.
    """
    return f"""
        SELECT * FROM {view}
        WHERE (empty({{scope_runs:Array(String)}}) OR job_uid IN {{scope_runs:Array(String)}})
            AND {_own_within("first_ms", f"ifNull(finished_ms, {LATEST})")}"""


def _events(view: str) -> str:
    """The events of those runs. A run is shown whole: without its end it would seem to run for ever."""
    return f"""
        SELECT * FROM {view}
        WHERE {EVER_OWN} AND if(job_uid = '', {_own_at("time_ms")}, {_IN_OWN_RUN})"""


_IN_OWN_RUN = f"(cluster, job_uid) IN (SELECT cluster, job_uid FROM ({_runs('ledger_all_runs')}))"


def _jobs(view: str) -> str:
    """A job's wait counts for the team that it had when it started."""
    return f"""
        SELECT * REPLACE (scope_started AS started_ms) FROM (
            SELECT *, if({_own_at("ifNull(started_ms, 0)")}, started_ms, NULL) AS scope_started FROM {view}
            WHERE {_own_within("submitted_ms", f"ifNull(finished_ms, {LATEST})")})"""


_ANONYMOUS_WAITER = (
    '{"jobUid":"","reason":"","message":"","nodes":{},"usableNodes":0,"shortfalls":[],"expectedStart":null}'
)
_IS_KNOWN_USER = "has({scope_job_users:Array(String)}, %s)"
_QUEUE_STATES = f"""
    SELECT * REPLACE (
        concat('[', arrayStringConcat(arrayMap(
            each -> if(JSONExtractString(each, 'jobUid') IN (SELECT job_uid FROM ({_runs("ledger_all_runs")})),
                each, '{_ANONYMOUS_WAITER}'),
            JSONExtractArrayRaw(line)), ','), ']') AS line,
        concat('{{', arrayStringConcat(arrayFilter(each -> each != '', [
            if(JSONHas(history, 'fairShare'), concat(
                '"fairShare":{{"halfLife":', JSONExtractRaw(history, 'fairShare', 'halfLife'),
                ',"gpuHours":', JSONExtractRaw(history, 'fairShare', 'gpuHours'),
                ',"users":', toJSONString(mapFilter((name, hours) -> {_IS_KNOWN_USER % "name"},
                    JSONExtract(history, 'fairShare', 'users', 'Map(String, Float64)'))), '}}'), ''),
            if(JSONHas(history, 'budgets'), concat('"budgets":[', arrayStringConcat(arrayFilter(
                each -> {_IS_KNOWN_USER % "JSONExtractString(each, 'user')"}
                    AND JSONExtractString(each, 'team') IN ('', {{scope_team:String}}),
                JSONExtractArrayRaw(history, 'budgets')), ','), ']'), '')]), ','), '}}') AS history)
    FROM queue_states WHERE concat(cluster, '/', queue) IN {{scope_queues:Array(String)}}"""

OWN = {
    **{view: _allocations(view) for view in ("allocations", "all_allocations")},
    **{view: _events(view) for view in ("scheduling_events", "all_scheduling_events")},
    **{view: _jobs(view) for view in ("jobs", "all_jobs")},
    **{view: _runs(view) for view in ("ledger_runs", "ledger_all_runs")},
    "ledger_run_events": f"SELECT * FROM ledger_run_events WHERE {EVER_OWN} AND {_IN_OWN_RUN}",
    # A day is read from the ledger if something passed to or from the viewer within one of its entries.
    ROLLUP: f"""
        SELECT days, day, build, versions, day_digest, unsettled, first_ms, last_ms, open_since, last_ends, cuts
        FROM {ROLLUP} WHERE {uncut_by(EDGES)}""",
    "ledger_settled_usage": f"""
        SELECT * REPLACE (scope_start AS start_ms, scope_until AS until_ms, scope_end AS end_ms)
        FROM {_pieces("ledger_settled_usage", _CUT_END)} WHERE scope_own""",
    "queue_states": _QUEUE_STATES,
    "gpu_activity": f"""
        SELECT * REPLACE ({_CUT_TIMES}, gpus * {_HOURS} AS measured_gpu_hours,
            utilization * gpus * {_HOURS} AS used_gpu_hours)
        FROM {_pieces("gpu_activity")} WHERE scope_own""",
    "idle_holders": f"SELECT * FROM idle_holders WHERE {_own_at('idle_since_ms + idle_ms - 1')}",
    "ledger_shadow_verdicts": f"SELECT * FROM ledger_shadow_verdicts WHERE {_own_at('time_ms')}",
    # Reports consult these only to find their way in the views above.
    "ledger_allocations": "SELECT cluster, created, start, `end`, job, jobUid FROM ledger_allocations",
    "ledger_events": "SELECT cluster, position, time, mode FROM ledger_events",
    "ledger_queues": "SELECT cluster, queue, time FROM ledger_queues",
    "derived_jobs": "SELECT jobUid, subject, ending FROM derived_jobs",
    "ledger_gpu_samples": "SELECT cluster, time, since FROM ledger_gpu_samples",
}
"""The viewer's own use."""

WITH_LOAD = OWN | {
    **{view: _load(view) for view in ("allocations", "all_allocations")},
    "ledger_settled_usage": f"""
        SELECT build, cluster, pool, model, instance_type, capacity_type, zone, start_ms, end_ms, until_ms, open,
            lasted, {", ".join(AMOUNTS)}
        FROM ledger_settled_usage""",
}
"""The same, with the allocations of others as anonymous load."""
