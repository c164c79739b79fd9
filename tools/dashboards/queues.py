"""What the queues hold, how long jobs wait, and who is evicted."""

from tools.dashboards.panels import bars, dashboard, lines, stat, table
from tools.dashboards.sql import (
    CLUSTER,
    HOURS,
    INTERVAL_START,
    RANGE,
    clipped,
    column_variable,
    count_events,
    hours_by,
    in_range,
    variable_filter,
)

_FILTER = variable_filter("cluster", "queue")
_STARTED = f"FROM jobs WHERE {in_range('started_ms')} AND {_FILTER}"
_PREEMPTED = f"type = 'slotstream.job.preempted' AND mode != 'shadow' AND {_FILTER}"
_WAIT_NOTE = "From submission to start, of the jobs that started in the range."


def _percentile(percent: int) -> str:
    """SQL for a wait percentile in minutes, by nearest rank as in `usage --waits`."""
    return f"arraySort(groupArray(wait_seconds))[toUInt64(ceil(count() * {percent} / 100))] / 60"


_WAITS = f"""count() AS Jobs, avg(wait_seconds) / 60 AS `Mean, minutes`,
    {_percentile(50)} AS `Median, minutes`, {_percentile(95)} AS `95th percentile, minutes`"""

QUEUES = dashboard(
    "queues",
    "GPU queues, waits and preemptions",
    [CLUSTER, column_variable("queue", "Queue", "queue_states")],
    [
        stat("Waits", _WAIT_NOTE, f"{RANGE} SELECT {_WAITS} {_STARTED}", 16),
        stat(
            "Lost to preemption",
            "Hours in the range of pods that were later preempted.",
            f"""{RANGE} SELECT sum(gpus * {HOURS}) AS `GPU-hours`
            FROM {clipped("allocations", f"outcome = 'preempted' AND {_FILTER}")}""",
            8,
        ),
        bars(
            "GPU-hours by queue",
            "In each interval.",
            hours_by("queue", clipped("allocations", f"gpus > 0 AND {_FILTER}")),
        ),
        lines(
            "Waiting jobs by queue",
            "As each interval ended. A parent counts the jobs of its children.",
            f"""{RANGE}, intDiv(greatest(time_ms, range_from), step) AS bucket
            SELECT {INTERVAL_START} AS time, concat(cluster, '/', queue) AS series,
                toFloat64(argMax(waiting_jobs, time_ms)) AS value
            FROM queue_states WHERE time_ms < range_to AND {_FILTER}
            GROUP BY time, series ORDER BY time, series""",
        ),
        table(
            "Waits by queue",
            _WAIT_NOTE,
            f"{RANGE} SELECT queue, {_WAITS} {_STARTED} GROUP BY queue ORDER BY Jobs DESC",
        ),
        table(
            "Shares",
            "GPUs at the end of the range.",
            f"""{RANGE} SELECT cluster, queue, weight, allocated['gpus'] AS Allocated,
                pending['gpus'] AS Pending, deserved['gpus'] AS Deserved,
                if(mapContains(capability, 'gpus'), capability['gpus'], NULL) AS `Limit`
            FROM (
                SELECT * EXCEPT (line, history) FROM queue_states WHERE time_ms <= range_to AND {_FILTER}
                ORDER BY time_ms DESC LIMIT 1 BY cluster, queue)
            WHERE present ORDER BY cluster, queue""",
        ),
        bars("Preemptions", "By the queue that lost pods.", count_events("queue", _PREEMPTED)),
        table(
            "Last preemptions",
            "Who lost pods, and for whom.",
            f"""{RANGE} SELECT time_at, cluster, subject AS victim, JSONLength(data, 'victims') AS pods,
                JSONExtractString(data, 'for') AS `for`, JSONExtractString(data, 'reason') AS reason
            FROM scheduling_events WHERE {in_range("time_ms")} AND {_PREEMPTED}
            ORDER BY time_ms DESC LIMIT 200""",
        ),
        table(
            "Jobs that have yet to start",
            "Now, whatever the range.",
            f"""SELECT cluster, namespace, job, user, queue, gpus, submitted_at,
                waiting_reason, waiting_message
            FROM jobs WHERE state = 'waiting' AND {_FILTER} ORDER BY submitted_at LIMIT 1000""",
            24,
        ),
    ],
)
