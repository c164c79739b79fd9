"""Waits on Microsoft's Philly trace with every job movable and a checkpoint every 30 minutes, against no moves."""

import argparse
import csv
import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report import Result, show
from benchmarks.simulation import simulate, traces
from streams.settings.scheduling import SchedulingSettings

_MEASURES = {
    "meanWaitHours": ("mean wait", "h"),
    "largeJobP99WaitHours": ("p99 wait above 8 GPUs", "h"),
    "evictions": ("evictions and moves", "jobs"),
    "seconds": ("one run", "CPU s"),
}


def measure(nodes: str, *, evicts: bool, heeds_crowding: bool) -> list[Result]:
    trace = traces() / "philly" / "philly.csv"
    with trace.open() as file:
        queues = [
            {"name": name, "movable": True}
            for name in sorted({row["cluster"] for row in csv.DictReader(file)})
        ]
    arguments = ["--trace", trace, "--nodes", nodes, "--checkpoint-every", "30m"]
    arguments += [] if evicts else ["--no-eviction"]
    with TemporaryDirectory() as folder:
        policy, actions = Path(folder) / "policy.yaml", [*SchedulingSettings().actions, "defragment"]
        moves = {} if heeds_crowding else {"crowdedAfter": None}
        scheduling = {"actions": actions, "queues": queues, "defragment": moves}
        policy.write_text(json.dumps({"scheduling": scheduling}))
        ours, peer = simulate(*arguments, "--policy", policy), simulate(*arguments)
    lost = (100 * each["lostGpuHours"] / each["gpuHours"] for each in (ours, peer))
    return [
        *(Result(f"{nodes}: {name}", ours[key], peer[key], unit) for key, (name, unit) in _MEASURES.items()),
        Result(f"{nodes}: work lost", next(lost), next(lost), "%"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="+", default=["76x8", "80x8", "88x8"], help="fleets, as COUNTxGPUS")
    parser.add_argument("--evict", action="store_true", help="leave preempt and reclaim on in both runs")
    parser.add_argument("--ignore-crowding", action="store_true", help="set crowdedAfter to null")
    options = parser.parse_args()
    run = partial(measure, evicts=options.evict, heeds_crowding=not options.ignore_crowding)
    show(result for nodes in options.nodes for result in run(nodes))
