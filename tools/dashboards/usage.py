"""Who used the GPUs, what it cost, and how busy they kept them."""

from tools.dashboards.panels import bars, dashboard, stat, table, variable
from tools.dashboards.sql import (
    CLUSTER,
    EACH_INTERVAL,
    HOURS,
    HOURS_IN_INTERVAL,
    INTERVAL_START,
    RANGE,
    clipped,
    column_variable,
    display_name,
    hex_encoded,
    hours_by,
    variable_filter,
)

_LABEL_NAME = "substringIndex(label, '=', 1)"
_LABEL_NAMES = f"""SELECT {hex_encoded("name")} AS value, {display_name("name")} AS text
    FROM (SELECT {_LABEL_NAME} AS name FROM allocations LEFT ARRAY JOIN labels AS label WHERE gpus > 0)
    GROUP BY name ORDER BY name = '', count() DESC, name LIMIT 200"""
_CHOSEN_LABEL = f"arrayFirst(label -> {hex_encoded(_LABEL_NAME)} = ${{label_name:singlequote}}, labels)"
_LABEL_VALUE = f"extract({_CHOSEN_LABEL}, '(?s)=(.*)')"


def _labelled(view: str, condition: str = "gpus > 0") -> str:
    return f"(SELECT *, {_LABEL_VALUE} AS label_value FROM {view} WHERE {condition})"


_FILTER = variable_filter("cluster", "user", "pool", "label_value")
_HELD = clipped(_labelled("allocations"), _FILTER)
_CHARGED = clipped(
    _labelled("daily_costs", "gpus > 0 OR cpu_cost > 0 OR memory_cost > 0"), _FILTER, "from_ms", "to_ms"
)
_MEASURES = f"""sum(gpus * {HOURS}) AS `GPU-hours`, sum(cost / hours * {HOURS}) AS Cost,
    sumIf(gpus * {HOURS}, price IS NULL) AS `Unpriced GPU-hours`"""
_COST_NOTE = (
    "Cost is of GPUs, CPU and memory, in the configured currency."
    " GPU-hours that have no price are shown apart, and are not in it."
)


def _totals_by(column: str, heading: str) -> str:
    return f"""{RANGE} SELECT {display_name(column)} AS `{heading}`, {_MEASURES}
        FROM {_CHARGED} GROUP BY {column} ORDER BY `GPU-hours` DESC LIMIT 1000"""


USAGE = dashboard(
    "usage",
    "GPU usage and cost",
    [
        CLUSTER,
        column_variable("user", "User", "allocations"),
        column_variable("pool", "Pool", "allocations"),
        variable("label_name", "Label", " ".join(_LABEL_NAMES.split()), several=False),
        column_variable("label_value", "Label value", _labelled("allocations")),
    ],
    [
        stat(
            "Totals",
            _COST_NOTE,
            f"""{RANGE} SELECT {_MEASURES}, sumIf(gpus * {HOURS}, estimated) AS `Estimated GPU-hours`
            FROM {_CHARGED}""",
        ),
        bars("GPU-hours by user", "In each interval.", hours_by("user", _HELD), 15),
        table("Users", _COST_NOTE, _totals_by("user", "User"), 9),
        bars("GPU-hours by label", "Use that lacks the label is (none).", hours_by("label_value", _HELD), 15),
        table("Label values", _COST_NOTE, _totals_by("label_value", "Value"), 9),
        bars("GPU-hours by pool", "In each interval.", hours_by("pool", _HELD), 15),
        table("Pools", _COST_NOTE, _totals_by("pool", "Pool"), 9),
        bars(
            "Cost by team",
            "Of the hours that have a price.",
            f"""{RANGE} SELECT {INTERVAL_START} AS time, {display_name("team")} AS series,
                sum(cost / hours * {HOURS_IN_INTERVAL}) AS value
            FROM {_CHARGED} {EACH_INTERVAL} WHERE cost IS NOT NULL
            GROUP BY time, series ORDER BY time, series""",
            15,
        ),
        table("Teams", _COST_NOTE, _totals_by("team", "Team"), 9),
    ],
)

_OWNERS = variable_filter("cluster", "user", "pool")
_MEASURED = clipped("gpu_activity", _OWNERS)
_HELD_AND_USED = f"""sum(gpus * {HOURS}) AS `Held and measured`, sum(utilization * gpus * {HOURS}) AS Used,
    100 * Used / nullIf(`Held and measured`, 0) AS `Used %`"""
_MEASURED_NOTE = "GPU-hours for which Prometheus had samples. Used is those hours times their utilization."

EFFICIENCY = dashboard(
    "efficiency",
    "GPUs held and used",
    [CLUSTER, column_variable("user", "User", "allocations"), column_variable("pool", "Pool", "allocations")],
    [
        stat("GPU-hours", _MEASURED_NOTE, f"{RANGE} SELECT {_HELD_AND_USED} FROM {_MEASURED}"),
        bars(
            "GPU-hours held against used",
            _MEASURED_NOTE,
            f"""{RANGE} SELECT {INTERVAL_START} AS time, series,
                sum(if(series = 'used', utilization, 1 - utilization) * gpus * {HOURS_IN_INTERVAL}) AS value
            FROM {_MEASURED} {EACH_INTERVAL} ARRAY JOIN ['used', 'held but not used'] AS series
            GROUP BY time, series ORDER BY time, series""",
            15,
        ),
        table(
            "Users",
            _MEASURED_NOTE,
            f"""{RANGE} SELECT {display_name("user")} AS User, {_HELD_AND_USED} FROM {_MEASURED}
            GROUP BY user ORDER BY `Held and measured` - Used DESC LIMIT 1000""",
            9,
        ),
        table(
            "Idle holders",
            "Pods that hold GPUs now and have not used them for half an hour or more, whatever the range.",
            f"""SELECT cluster, namespace, pod, user, node, gpus, idle_since_at, idle_hours, idle_gpu_hours
            FROM idle_holders WHERE idle_hours >= 0.5 AND {_OWNERS}
            ORDER BY idle_gpu_hours DESC LIMIT 1000""",
            24,
        ),
    ],
)
