"""Watch events as `replay` reads them, and what they must add up to."""

import csv
import json
import random
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from streams.timestamps import DAY, HOUR, SECOND, format_time, parse_time
from tools.stack import manifests

MONDAY = parse_time("2026-03-02T00:00:00Z")
LEDGER_TABLES = (
    "ledger_allocations",
    "ledger_nodes",
    "ledger_gaps",
    "ledger_queues",
    "ledger_marks",
    "ledger_idle_causes",
)


class Run(NamedTuple):
    name: str
    tenant: str
    gpus: int
    start: int
    end: int


def line(change, manifest, time):
    return {"type": change, "object": manifest, "time": format_time(time)}


def jsonl(lines):
    return "".join(json.dumps(each) + "\n" for each in lines)


def pod(name, tenant="ml", gpus=1, start=MONDAY, end=None, node="n0"):
    """Bound at `start`, unless `node` is None."""
    made = manifests.pod(name, gpus, tenant, **({"nodeName": node} if node else {}))
    made["metadata"] |= {"uid": f"uid-{name}", "creationTimestamp": format_time(start)}
    if node:
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(start)}
        made["status"] = {"phase": "Running", "conditions": [scheduled]}
    if end is not None:
        ended = {"name": "main", "state": {"terminated": {"finishedAt": format_time(end)}}}
        made["status"] |= {"phase": "Succeeded", "containerStatuses": [ended]}
    return made


def watch_events(runs, nodes=4):
    """Every third pod is deleted while it runs; the others succeed, and are deleted a minute later."""
    first = min(run.start for run in runs)
    lines = [(first, line("ADDED", manifests.node(f"n{index}"), first)) for index in range(nodes)]
    for index, run in enumerate(runs):
        node = f"n{index % nodes}"
        running = pod(*run[:4], node=node)
        lines.append((run.start, line("ADDED", running, run.start)))
        if index % 3 == 0:
            lines.append((run.end, line("DELETED", running, run.end)))
        else:
            finished, gone = pod(*run, node=node), run.end + 60 * SECOND
            lines += [(run.end, line("MODIFIED", finished, run.end)), (gone, line("DELETED", finished, gone))]
    return [each for _, each in sorted(lines, key=lambda pair: pair[0])]


def generated_runs(count, seed=1):
    chance = random.Random(seed)
    starts = [MONDAY + chance.randrange(3 * DAY // SECOND) * SECOND for _ in range(count)]
    return [
        Run(
            f"job-{index}",
            chance.choice(("speech", "vision", "text")),
            chance.choice((1, 2, 4, 8)),
            start,
            start + chance.randint(1, 100_000) * SECOND,
        )
        for index, start in enumerate(starts)
    ]


def philly_runs(shared_data):
    with (shared_data / "traces/philly/philly.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    starts = [int(datetime.fromisoformat(row["timestamp"] + "Z").timestamp()) * SECOND for row in rows]
    return [
        Run(
            f"job-{n}",
            row["cluster"],
            int(row["num_gpus"]),
            start,
            start + int(float(row["duration"])) * SECOND,
        )
        for n, (row, start) in enumerate(zip(rows, starts, strict=True))
    ]


def plain_sums(runs):
    """GPU-hours by (day, tenant), with none of the product's code."""
    sums = defaultdict(float)
    for run in runs:
        for midnight in range(run.start // DAY * DAY, run.end, DAY):
            day = datetime.fromtimestamp(midnight / 1000, UTC).date().isoformat()
            sums[day, run.tenant] += (
                run.gpus * (min(run.end, midnight + DAY) - max(run.start, midnight)) / HOUR
            )
    return dict(sums)


def reported_sums(cli, *options):
    rows = json.loads(cli("usage", "--period", "daily", "--by", "user", "-o", "json", *options))
    return {(row["period"], row["key"]): row["gpuHours"] for row in rows if row["gpuHours"]}


def ledger(warehouse, cluster):
    """A cluster's rows without its name, in a form that compares."""
    return {
        table: sorted(
            json.dumps(row | {"cluster": ""}, sort_keys=True)
            for row in warehouse.query(
                f"SELECT * FROM {table} FINAL WHERE cluster = {{c:String}}", {"c": cluster}
            )
        )
        for table in LEDGER_TABLES
    }
