"""Pieces of SQL that the dashboards share. They read the public views only."""

from tools.dashboards.panels import Json, variable

RANGE = """WITH toUnixTimestamp64Milli($__fromTime_ms) AS range_from,
    toUnixTimestamp64Milli($__toTime_ms) AS range_to, $__interval_s * 1000 AS step"""
INTERVAL_START = "fromUnixTimestamp64Milli(toInt64(greatest(bucket * step, range_from)), 'UTC')"
EACH_INTERVAL = "ARRAY JOIN range(intDiv(first_ms, step), intDiv(last_ms - 1, step) + 1) AS bucket"
"""For clipped rows; `HOURS_IN_INTERVAL` is then a row's part of the interval."""
HOURS_IN_INTERVAL = "(least(last_ms, (bucket + 1) * step) - greatest(first_ms, bucket * step)) / 3600000"
HOURS = "(last_ms - first_ms) / 3600000"
AT_RANGE_END = "start_ms <= range_to AND (end_ms IS NULL OR end_ms > range_to)"


def hex_encoded(text: str) -> str:
    """SQL that encodes a name as a variable's value.

    It is hexadecimal because Grafana's quoting does not escape backslashes. The prefix makes the empty name a
    value like any other.
    """
    return f"concat('x', hex({text}))"


def display_name(text: str) -> str:
    return f"if({text} = '', '(none)', toString({text}))"


def variable_filter(*names: str) -> str:
    """SQL that filters each named column by the variable of the same name."""
    return " AND ".join(
        f"('all' IN (${{{name}:singlequote}}) OR {hex_encoded(name)} IN (${{{name}:singlequote}}))"
        for name in names
    )


def column_variable(name: str, title: str, source: str) -> Json:
    """A variable with the values of the column of that name."""
    sql = f"SELECT DISTINCT {hex_encoded(name)} AS value, {display_name(name)} AS text FROM {source} ORDER BY text"
    return variable(name, title, sql)


def clipped(view: str, condition: str, start: str = "start_ms", end: str = "until_ms") -> str:
    """The rows that overlap the dashboard's range, with `first_ms` and `last_ms` cut to it."""
    return f"""(SELECT *, greatest({start}, range_from) AS first_ms, least({end}, range_to) AS last_ms
        FROM {view} WHERE last_ms > first_ms AND {condition})"""


def in_range(time: str) -> str:
    return f"{time} >= range_from AND {time} < range_to"


def hours_by(series: str, rows: str) -> str:
    """GPU-hours of clipped rows in each interval."""
    return f"""{RANGE}
        SELECT {INTERVAL_START} AS time, {display_name(series)} AS series, sum(gpus * {HOURS_IN_INTERVAL}) AS value
        FROM {rows} {EACH_INTERVAL}
        GROUP BY time, series ORDER BY time, series"""


def count_events(series: str, condition: str) -> str:
    return f"""{RANGE}, intDiv(time_ms, step) AS bucket
        SELECT {INTERVAL_START} AS time, {display_name(series)} AS series, toFloat64(count()) AS value
        FROM scheduling_events WHERE {in_range("time_ms")} AND {condition}
        GROUP BY time, series ORDER BY time, series"""


CLUSTER = column_variable("cluster", "Cluster", "clusters")
