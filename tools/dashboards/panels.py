"""The JSON of Grafana's dashboards, panels and variables."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_SOURCE = {"type": "grafana-clickhouse-datasource", "uid": "slotstream"}
_GRID_WIDTH = 24
_TIME_SERIES, _TABLE = 0, 1


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    sql: str
    type: str
    width: int
    height: int
    defaults: Json
    options: Json


def stat(title: str, description: str, sql: str, width: int = 24) -> Panel:
    """A panel that shows each column of one row as a number."""
    look = {"decimals": 1, "unit": "locale", "noValue": "none"}
    options = {"colorMode": "none", "graphMode": "none", "textMode": "value_and_name"}
    reduction = {"reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False}}
    return Panel(title, description, sql, "stat", width, 4, look, options | reduction)


def table(title: str, description: str, sql: str, width: int = 12) -> Panel:
    return Panel(title, description, sql, "table", width, 9, {"custom": {"filterable": True}}, {})


def bars(title: str, description: str, sql: str, width: int = 12) -> Panel:
    """A panel of stacked bars, from the columns `time`, `series` and a number."""
    look = {"drawStyle": "bars", "barAlignment": 1, "fillOpacity": 85, "stacking": {"mode": "normal"}}
    return _series(title, description, sql, width, look)


def lines(title: str, description: str, sql: str, width: int = 12) -> Panel:
    """A panel of step lines, from the columns `time`, `series` and a number."""
    look = {"drawStyle": "line", "lineInterpolation": "stepAfter", "fillOpacity": 8, "spanNulls": True}
    return _series(title, description, sql, width, look)


def _series(title: str, description: str, sql: str, width: int, look: Json) -> Panel:
    defaults = {"custom": look, "displayName": "${__field.labels.series}", "min": 0}
    options = {"legend": {"showLegend": True, "placement": "bottom"}, "tooltip": {"mode": "multi"}}
    return Panel(title, description, sql, "timeseries", width, 9, defaults, options)


def variable(name: str, title: str, sql: str, *, several: bool = True) -> Json:
    """A dashboard variable. `sql` selects each option's value, then its text."""
    everything = {"allValue": "'all'", "current": {"text": "All", "value": "$__all"}}
    return {
        "type": "query",
        "name": name,
        "label": title,
        "datasource": _SOURCE,
        "query": sql,
        "refresh": 2,
        "multi": several,
        "includeAll": several,
        **(everything if several else {}),
    }


def dashboard(name: str, title: str, variables: list[Json], panels: list[Panel]) -> Json:
    placed, x, y, row_height = [], 0, 0, 0
    for number, panel in enumerate(panels, start=1):
        if x + panel.width > _GRID_WIDTH:
            x, y, row_height = 0, y + row_height, 0
        placed.append(_panel(panel, number, {"x": x, "y": y, "w": panel.width, "h": panel.height}))
        x, row_height = x + panel.width, max(row_height, panel.height)
    return {
        "uid": f"slotstream-{name}",
        "title": title,
        "tags": ["slotstream"],
        "schemaVersion": 39,
        "timezone": "utc",
        "time": {"from": "now-7d", "to": "now"},
        "links": [{"type": "dashboards", "title": "slotstream", "tags": ["slotstream"], "keepTime": True}],
        "templating": {"list": variables},
        "panels": placed,
    }


def _panel(panel: Panel, number: int, position: Json) -> Json:
    over_time = panel.type == "timeseries"
    target = {
        "refId": "A",
        "datasource": _SOURCE,
        "editorType": "sql",
        "queryType": "timeseries" if over_time else "table",
        "format": _TIME_SERIES if over_time else _TABLE,
        "rawSql": "\n".join(filter(None, map(str.strip, panel.sql.splitlines()))),
    }
    return {
        "id": number,
        "type": panel.type,
        "title": panel.title,
        "description": panel.description,
        "gridPos": position,
        "datasource": _SOURCE,
        # Each allocation is repeated for every interval that it spans, so their number is kept small.
        "maxDataPoints": 200,
        "interval": "1m",
        "fieldConfig": {"defaults": panel.defaults, "overrides": []},
        "options": panel.options,
        "targets": [target],
    }
