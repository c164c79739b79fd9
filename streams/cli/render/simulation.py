"""Simulations side by side: a table, and a chart of each run."""

import sys
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from streams.cli.render.output import note, print_chunks, print_rows, print_table

_HEADINGS = {
    "policy": "POLICY",
    "nodes": "NODES",
    "jobs": "JOBS",
    "unplacedJobs": "UNPLACED",
    "comparedJobs": "COMPARED",
    "abandonedJobs": "GAVE UP",
    "gpuHours": "GPU-HOURS",
    "meanWaitHours": "MEAN WAIT (H)",
    "recordedMeanWaitHours": "RECORDED (H)",
    "p99WaitHours": "P99 (H)",
    "largeJobP99WaitHours": "P99 >8 GPUS (H)",
    "allocationPercent": "ALLOCATED %",
    "allocationWhileWaitingPercent": "WHILE JOBS WAIT %",
    "fairness": "FAIRNESS",
    "evictions": "EVICTIONS",
    "lostGpuHours": "LOST GPU-HOURS",
    "cost": "COST ({})",
    "fleetCost": "FLEET ({})",
}
# Readers of the CSV may count on the places of its first columns.
_CSV_COLUMNS = (
    *(
        "policy",
        "nodes",
        "jobs",
        "unplacedJobs",
        "gpuHours",
        "meanWaitHours",
        "p99WaitHours",
        "largeJobP99WaitHours",
    ),
    *("allocationPercent", "allocationWhileWaitingPercent", "fairness", "evictions", "gpus", "spanHours"),
    *(
        "lostGpuHours",
        "comparedJobs",
        "abandonedJobs",
        "recordedMeanWaitHours",
        "cost",
        "fleetCost",
        "currency",
    ),
)
_SHOWN_UNLESS_ZERO = ("lostGpuHours", "abandonedJobs")
_BAR_WIDTH = 48

Result = Mapping[str, Any]


def print_results(
    results: Sequence[Result],
    parts: Sequence[Result],
    by: str | None,
    warnings: Sequence[str],
    load: int | None,
    output: str,
) -> None:
    """Print the runs, and their `parts` for each queue or user. `load` is None for timed runs."""
    if output != "table":
        columns = (
            [by, *(key for key in _CSV_COLUMNS if any(key in each for each in parts))] if by else _CSV_COLUMNS
        )
        print_rows(parts if by else results, columns, output)
        for text in warnings:
            note(text)
        return
    _table(results, {}, timed=load is None)
    # With the table, so that they stay with it when it is saved or passed on.
    print_chunks(f"{text}\n" for text in warnings)
    if by and parts:
        print_chunks(["\n"])
        _table(sorted(parts, key=itemgetter(by)), {by: by.upper()}, timed=True)
    _charts(results, load)


def _table(rows: Sequence[Result], leading: Mapping[str, str], *, timed: bool) -> None:
    hidden = {key for key in _SHOWN_UNLESS_ZERO if not any(each[key] for each in rows)}
    if len({each["nodes"] for each in rows}) == 1:
        hidden.add("nodes")
    if all(each["comparedJobs"] == each["jobs"] for each in rows):
        hidden.add("comparedJobs")
    if not timed:
        hidden.add("evictions")
    shown = {
        key: heading.format(rows[0]["currency"])
        for key, heading in {**leading, **_HEADINGS}.items()
        if key not in hidden and any(each.get(key) is not None for each in rows)
    }
    print_rows(rows, shown, "table")


def _charts(results: Sequence[Result], load: int | None) -> None:
    several_fleets = len({each["nodes"] for each in results}) > 1
    names = [f"{each['policy']} on {each['nodes']}" if several_fleets else each["policy"] for each in results]
    if load is not None:
        idle = [100 - each["allocationPercent"] for each in results]
        bars = [_blocks()[-1] * round(_BAR_WIDTH * part / (max(idle) or 1)) for part in idle]
        _chart(f"GPUs left idle at a load of {load}%", names, bars, [f"{part:.2f}%" for part in idle])
        return
    spans = [f"{each['spanHours']:,.1f} h" for each in results]
    curves = [_sparkline(each["allocationCurve"], 100) for each in results]
    _chart("GPUs allocated from the first arrival to the last end, 0 to 100%", names, curves, spans)
    most = max((value for each in results for value in each["waitingCurve"]), default=0)
    if most:
        curves = [_sparkline(each["waitingCurve"], most) for each in results]
        _chart(f"Pods waiting, 0 to {most:,.4g}", names, curves, spans)


def _chart(title: str, *columns: Sequence[str]) -> None:
    print_chunks([f"\n{title}"])
    print_table([""] * len(columns), zip(*columns, strict=True))


def _sparkline(values: Sequence[float], top: float) -> str:
    blocks = _blocks()
    return "".join(blocks[max(value > 0, round(value / top * (len(blocks) - 1)))] for value in values)


def _blocks() -> str:
    return " ▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "").lower().startswith("utf") else " .:-=+*%#"
