"""Turns a dashboard's queries into the SQL that Grafana and its ClickHouse plugin would send.

Macros are as in the plugin's pkg/macros/macros.go. Any other macro or variable format is an error.
"""

import json
import re

from tools.dashboards.boards import FOLDER

BOARDS = {
    path.stem.removeprefix("slotstream-"): json.loads(path.read_text()) for path in FOLDER.glob("*.json")
}


class Viewer:
    """Someone who looks at one dashboard. `picks` are options' texts, by variable; the default is All."""

    def __init__(self, warehouse, board, start, end, interval_seconds=3600, **picks):
        self._warehouse, self._board = warehouse, BOARDS[board]
        self._macros = {
            "fromTime_ms": f"fromUnixTimestamp64Milli({start})",
            "toTime_ms": f"fromUnixTimestamp64Milli({end})",
            "interval_s": str(interval_seconds),
        }
        self._values, self.options = {}, {}
        for variable in self._board["templating"]["list"]:
            name = variable["name"]
            options = {text: value for value, text in map(dict.values, self._run(variable["query"]))}
            self.options[name] = list(options)
            if name not in picks and variable["includeAll"]:
                self._values[name] = variable["allValue"]
            else:
                values = [options[text] for text in picks.get(name, self.options[name][:1])] or [""]
                self._values[name] = ",".join("'{}'".format(value.replace("'", "\\'")) for value in values)

    def panels(self):
        return {panel["title"]: self.panel(panel["title"]) for panel in self._board["panels"]}

    def panel(self, title):
        [panel] = [panel for panel in self._board["panels"] if panel["title"] == title]
        rows = self._run(panel["targets"][0]["rawSql"])
        if panel["type"] == "timeseries":
            # The plugin makes a series of each text, and needs the times in order.
            assert all(list(row) == ["time", "series", "value"] and row["series"] for row in rows)
            assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
        return rows

    def _run(self, sql):
        sql = re.sub(r"\$\{(\w+):singlequote\}", lambda found: self._values[found[1]], sql)
        sql = re.sub(r"\$__(\w+)", lambda found: self._macros[found[1]], sql)
        assert "$" not in sql
        return self._warehouse.query(sql)
