"""Simulations side by side: a table, and a chart of each run."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from streams.cli.render.output import print_chunks, print_table

_HEADINGS = {
    "policy": "POLICY",
    "nodes": "NODES",
    "jobs": "JOBS",
    "unplacedJobs": "UNPLACED",
    "gpuHours": "GPU-HOURS",
    "meanWaitHours": "MEAN WAIT (H)",
    "p99WaitHours": "P99 (H)",
    "largeJobP99WaitHours": "P99 >8 GPUS (H)",
    "allocationPercent": "ALLOCATED %",
    "allocationWhileWaitingPercent": "WHILE JOBS WAIT %",
    "fairness": "FAIRNESS",
    "evictions": "EVICTIONS",
    "lostGpuHours": "LOST GPU-HOURS",
}
CSV_COLUMNS = (*_HEADINGS, "gpus", "spanHours")
_BAR_WIDTH = 48

Result = Mapping[str, Any]


def print_comparison(results: Sequence[Result], load: int | None) -> None:
    """Print the results as a table and charts. `load` is the packing protocol's, or None for timed runs."""
    several_fleets = len({each["nodes"] for each in results}) > 1
    shown = [
        key
        for key in _HEADINGS
        if any(each[key] is not None for each in results)
        and (key != "nodes" or several_fleets)
        and (key != "evictions" or load is None)
    ]
    print_table([_HEADINGS[key] for key in shown], ([each[key] for key in shown] for each in results))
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
