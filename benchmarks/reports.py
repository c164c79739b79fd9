"""Reports on a year of allocations by 500 users, against a query written by hand.

Times are CPU seconds of this process, which includes the embedded ClickHouse.
"""

import argparse
import math
import multiprocessing
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.report import Result, show
from streams.messages.records import Mark
from streams.reports import ReportQuery, raw_export, usage_report
from streams.settings import Settings
from streams.timestamps import DAY, format_time, parse_time
from streams.warehouse import Warehouse, open_warehouse

FULL_SIZE = 10_000_000
ROUNDS = 7
START, END = parse_time("2025-01-01T00:00:00Z"), parse_time("2026-01-01T00:00:00Z")

# Durations are log-normal with a median of 20 minutes. One allocation in 5,000 lives for up to a year, so
# that December's report must find some from every earlier month.
FILL = f"""
    INSERT INTO ledger_allocations (cluster, uid, version, created, start, `end`, outcome, namespace, pod,
        node, job, jobUid, workload, workloadKind, user, queue, labels, pool, model, gpuNumerator,
        gpuDenominator, cpuMilli, memoryBytes)
    WITH
        {START} + intDiv(number * {END - START}, {{count:UInt64}}) AS made,
        (n -> (cityHash64(number, n) % 1000000 + 0.5) / 1000000) AS uniform,
        1200000 * exp(1.8 * sqrt(-2 * log(uniform(1))) * cos(2 * pi() * uniform(2))) AS usual,
        made + 5000 + toInt64(if(number % 5000 = 0, uniform(3) * {END - START}, usual)) AS ended,
        {{closed:Bool}} AND ended < {END} AS is_closed,
        cityHash64(number, 4) % 500 AS person,
        concat('job-', toString(intDiv(number, 4))) AS name
    SELECT 'bench', hex(sipHash128(number)), 1 + is_closed, made, made + 5000, if(is_closed, ended, NULL),
        if(is_closed, if(number % 50 = 1, 'preempted', 'succeeded'), ''),
        concat('team-', toString(person % 40)),
        concat(name, '-', toString(number % 4)), concat('node-', toString(cityHash64(number, 5) % 1000)),
        name, name, name, 'Job', concat('user-', toString(person)), 'default',
        [concat('project=', toString(person % 70))], concat('pool-', toString(number % 5)), 'A100',
        [1, 1, 1, 2, 4, 8][number % 6 + 1], if(number % 18 = 0, 7, 1), 4000, 17179869184
    FROM numbers({{first:UInt64}}, {{rows:UInt64}})"""

BY_HAND = f"""
    WITH ifNull(`end`, {END}) AS stop
    SELECT day, user,
        sum(gpuNumerator / gpuDenominator * (least(stop, (day + 1) * {DAY}) - greatest(start, day * {DAY})))
            / 3600000 AS hours
    FROM ledger_allocations FINAL
    ARRAY JOIN range(intDiv(start, {DAY}), intDiv(ifNull(`end`, {END}) - 1, {DAY}) + 1) AS day
    WHERE day < {END // DAY}
    GROUP BY day, user ORDER BY day, hours DESC"""


def fill(folder: Path, count: int) -> None:
    """Fill the history as a sink leaves it: old months merged, and the last days' open and closed versions unmerged."""
    with open_warehouse(folder, None, Settings(), write=True) as warehouse:
        warehouse.execute(FILL, {"count": count, "first": 0, "rows": count, "closed": 1})
        warehouse.execute("OPTIMIZE TABLE ledger_allocations FINAL")
        recent = count // 100
        warehouse.execute(FILL, {"count": count, "first": count - recent, "rows": recent, "closed": 0})
        warehouse.store([Mark(cluster="bench", healthy=END, live=False)])


def by_user_and_day(warehouse: Warehouse, first: str, last: str) -> list[dict]:
    return usage_report(warehouse, Settings().billing, ReportQuery(first, last, period="daily")).rows


def time_reports(folder: Path) -> dict[str, float]:
    with open_warehouse(folder, None, Settings()) as warehouse:
        work = {
            "hand": lambda: warehouse.query(BY_HAND),
            "year": lambda: by_user_and_day(warehouse, "2025-01", "2025-12"),
            "month": lambda: by_user_and_day(warehouse, "2025-12", "2025-12"),
        }
        times, rows = {name: [] for name in work}, {}
        for name in [*work] * ROUNDS:
            rows.pop(name, None)
            began = time.process_time()
            rows[name] = work[name]()
            times[name].append(time.process_time() - began)
    for name, since in ("year", START), ("month", END - 31 * DAY):
        expected = math.fsum(row["hours"] for row in rows["hand"] if row["day"] * DAY >= since)
        assert math.isclose(math.fsum(row["gpuHours"] for row in rows[name]), expected, rel_tol=1e-12)
    # The minimum would favour short queries, which on shared cores more often run undisturbed.
    return {name: statistics.median(each) for name, each in times.items()}


def export_memory(folder: Path, count: int) -> tuple[int, float]:
    """Export about a million rows, and return their number and the MiB of resident memory that it added."""
    process, done = psutil.Process(), threading.Event()
    with open_warehouse(folder, None, Settings()) as warehouse:
        before = peak = process.memory_info().rss

        def watch() -> None:
            nonlocal peak
            while not done.wait(0.02):
                peak = max(peak, process.memory_info().rss)

        watcher = threading.Thread(target=watch)
        watcher.start()
        after = max(START, END - (END - START) * 1_000_000 // count)
        body = raw_export(warehouse, format_time(after), format_time(END), None)
        rows = sum(chunk.count("\n") for chunk in body) - 1
        done.set()
        watcher.join()
    return rows, (peak - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--allocations", type=int, default=FULL_SIZE, help="with far fewer, fixed costs decide the ratios"
    )
    count = parser.parse_args().allocations
    # A fresh process for each step, or the export would reuse memory that an earlier step had freed.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        fresh.submit(fill, Path(name), count).result()
        seconds = fresh.submit(time_reports, Path(name)).result()
        rows, added = fresh.submit(export_memory, Path(name), count).result()
    show(
        [
            Result("December by user and day, against the year", seconds["month"], seconds["year"], "s"),
            Result(
                f"The year ({count:,} allocations), against SQL by hand",
                seconds["year"],
                seconds["hand"],
                "s",
            ),
            Result(f"Memory added by a raw export of {rows:,} rows", added, None, "MiB"),
        ]
    )


if __name__ == "__main__":
    main()
