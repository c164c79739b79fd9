"""Whether the history is current and whole."""

from tools.dashboards.panels import bars, dashboard, stat, table
from tools.dashboards.sql import CLUSTER, HOURS, RANGE, clipped, count_events, in_range, variable_filter

_FILTER = variable_filter("cluster")
_GAPS = clipped("gaps", _FILTER, end="end_ms")
_SET_ASIDE = f"dead_letters WHERE {in_range('stored_ms')} AND {_FILTER}"
_FAILED_BINDS = (
    f"scheduling_events WHERE type = 'slotstream.job.bind-failed' AND {in_range('time_ms')} AND {_FILTER}"
)

HEALTH = dashboard(
    "health",
    "slotstream pipeline health",
    [CLUSTER],
    [
        stat(
            "In the range",
            "All of these are zero when nothing went wrong.",
            f"""{RANGE} SELECT
                (SELECT sum({HOURS}) FROM {_GAPS}) AS `Hours not watched`,
                (SELECT sum(gpus * {HOURS}) FROM {clipped("allocations", f"estimated AND {_FILTER}")})
                    AS `Estimated GPU-hours`,
                (SELECT count() FROM {_SET_ASIDE}) AS `Messages set aside`,
                (SELECT count() FROM {_FAILED_BINDS}) AS `Failed binds`""",
        ),
        table(
            "Clusters",
            "How far the stored history trails the clock. It grows if a connector, worker or sink stops.",
            f"""SELECT cluster, live, mark_at AS complete_until,
                if(live, dateDiff('second', mark_at, now64(3)), NULL) AS seconds_behind
            FROM clusters WHERE {_FILTER} ORDER BY cluster""",
            9,
        ),
        bars("Scheduling events", "By type.", count_events("substringIndex(type, '.', -1)", _FILTER), 15),
        table(
            "Gaps",
            "When pods were not watched. The ends of pods that were deleted then are estimates.",
            f"{RANGE} SELECT cluster, start_at, end_at, hours FROM {_GAPS} ORDER BY start_at DESC LIMIT 200",
        ),
        table(
            "Failed binds",
            "Decisions that the API server refused, or that expired.",
            f"""{RANGE} SELECT time_at, cluster, subject AS job, JSONExtractString(data, 'message') AS message
            FROM {_FAILED_BINDS} ORDER BY time_ms DESC LIMIT 200""",
        ),
        table(
            "Messages set aside",
            "Input that could not be read. The view dead_letters has its content.",
            f"""{RANGE} SELECT stored_at, cluster, place, cause FROM {_SET_ASIDE}
            ORDER BY stored_ms DESC LIMIT 200""",
            24,
        ),
    ],
)
