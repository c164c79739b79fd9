"""A usage, capacity or wait report as a table with bars."""

import sys
from typing import Any

from streams.answers.query import Report
from streams.cli.render.output import note, print_table

_HEADINGS = {
    "gpuHours": "GPU-HOURS",
    "cpuHours": "CPU-HOURS",
    "memoryGibHours": "GIB-HOURS",
    "estimatedGpuHours": "ESTIMATED",
    "preemptedGpuHours": "PREEMPTED",
    "measuredGpuHours": "MEASURED",
    "usedGpuHours": "USED",
    "capacityGpuHours": "GPU-HOURS",
    "allocatedGpuHours": "ALLOCATED",
    "idleGpuHours": "IDLE",
    "unavailableGpuHours": "UNAVAILABLE",
    "allocationPercent": "ALLOCATED %",
    "chargedGpuHours": "CHARGED",
    "unpricedGpuHours": "UNPRICED",
    "gpuCost": "GPUS ({currency})",
    "cpuCost": "CPU ({currency})",
    "memoryCost": "MEMORY ({currency})",
    "cost": "COST ({currency})",
    "allocatedCost": "ALLOCATED ({currency})",
    "idleCost": "IDLE ({currency})",
    "unavailableCost": "UNAVAILABLE ({currency})",
    "chargedCost": "CHARGED ({currency})",
    "jobs": "JOBS",
    "meanWaitSeconds": "MEAN (S)",
    "p50WaitSeconds": "P50 (S)",
    "p95WaitSeconds": "P95 (S)",
    "maxWaitSeconds": "MAX (S)",
}
_BARRED = ("chargedGpuHours", "gpuHours", "allocationPercent", "meanWaitSeconds")
_BAR_WIDTH = 20
_GAPS_SHOWN = 5


def print_report(report: Report) -> None:
    """Print a report as a table. Several rows get a TOTAL line."""
    if not report.rows:
        return
    labels = {"key": report.keys[0]} if len(report.keys) == 1 else {key: key for key in report.keys}
    if report.rows[0]["period"] != "total":
        labels = {"period": "period"} | labels
    measures = _visible_measures(report)
    barred = next(measure for measure in _BARRED if measure in report.columns)
    longest = max(100 if barred == "allocationPercent" else 0, *(row[barred] or 0 for row in report.rows))
    lines: list[list[Any]] = [
        [*(row[column] for column in [*labels, *measures]), _bar((row[barred] or 0) / (longest or 1))]
        for row in report.rows
    ]
    if len(report.rows) > 1:
        lines.append(
            ["TOTAL", *[""] * (len(labels) - 1), *(report.total[measure] for measure in measures), ""]
        )
    headings = [_HEADINGS[measure].format(currency=report.currency) for measure in measures]
    print_table([*map(str.upper, labels.values()), *headings, ""], lines)


def print_gaps(report: Report) -> None:
    for gap in report.gaps[:_GAPS_SHOWN]:
        note(f"Cluster {gap['cluster']} was not watched from {gap['start']} to {gap['end']}.")
    if more := report.gaps[_GAPS_SHOWN:]:
        note(
            f"{len(more)} more gaps last {sum(gap['hours'] for gap in more):,.2f} hours; see the view `gaps`."
        )


def _visible_measures(report: Report) -> list[str]:
    """The columns to show. Those that are empty throughout are left out, as are unpriced hours without any cost."""
    measures = [measure for measure in _HEADINGS if measure in report.columns]
    quiet = {"cpuHours", "memoryGibHours", "estimatedGpuHours", "preemptedGpuHours", "unpricedGpuHours"}
    costs = {measure for measure in measures if "{currency}" in _HEADINGS[measure]}
    hidden = {measure for measure in quiet if not any(row.get(measure) for row in report.rows)}
    hidden |= {measure for measure in measures if all(row[measure] is None for row in report.rows)}
    if costs <= hidden:
        hidden.add("unpricedGpuHours")
    return [measure for measure in measures if measure not in hidden]


def _bar(share: float) -> str:
    whole, eighths = divmod(round(share * _BAR_WIDTH * 8), 8)
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * whole
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
