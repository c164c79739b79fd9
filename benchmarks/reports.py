"""Reports on a year of allocations by 500 users, against queries written by hand; and on a million jobs.

Times are CPU seconds of this process, which includes the embedded ClickHouse.
"""

import argparse
import math
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import psutil

from benchmarks.job_history import END, START, fill_jobs
from benchmarks.report import Result, show
from streams.access.scope import ADMIN
from streams.endpoints import accounting, jobs
from streams.endpoints.reader import Reader
from streams.messages.records import Mark
from streams.reports import ReportQuery, raw_export, usage_report
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.timestamps import DAY, format_time, parse_time
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.admin.settle import settle_all
from streams.warehouse.billing_rules import ApplyBilling

FULL_SIZE = 10_000_000
ROUNDS = 7
FEW_JOBS, MANY_JOBS = 10_000, 1_000_000
MONTHS = [*(parse_time(f"2025-{month:02}-01T00:00:00Z") for month in range(1, 13)), END]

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

MONTHS_BY_HAND = f"""
    WITH ifNull(`end`, {END}) AS stop, {MONTHS} AS starts,
        (instant -> toMonth(toDateTime(intDiv(instant, 1000), 'UTC'))) AS month_of
    SELECT month, user,
        sum(gpuNumerator / gpuDenominator * (least(stop, starts[month + 1]) - greatest(start, starts[month])))
            / 3600000 AS hours
    FROM ledger_allocations FINAL
    ARRAY JOIN range(month_of(start), month_of(stop - 1) + 1) AS month
    WHERE start < {END}
    GROUP BY month, user ORDER BY month, hours DESC"""

DAYS_BY_HAND = f"""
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
        settle_all(warehouse)


def median_times(work: dict[str, Callable]) -> tuple[dict[str, float], dict]:
    """Run each piece of work in alternating rounds, and return its time and its answer."""
    times, answers = {name: [] for name in work}, {}
    for name in [*work] * ROUNDS:
        answers.pop(name, None)
        began = time.process_time()
        answers[name] = work[name]()
        times[name].append(time.process_time() - began)
    # The minimum would favour short queries, which on shared cores more often run undisturbed.
    return {name: statistics.median(each) for name, each in times.items()}, answers


def by_user(warehouse: Warehouse, span: str, period: str) -> list[dict]:
    return usage_report(warehouse, Settings().billing, ReportQuery(span, "2025-12", period=period)).rows


def time_reports(folder: Path) -> dict[str, float]:
    with open_warehouse(folder, None, Settings()) as warehouse:
        seconds, rows = median_times(
            {
                "months by hand": partial(warehouse.query, MONTHS_BY_HAND),
                "months": partial(by_user, warehouse, "2025-01", "monthly"),
                "days by hand": partial(warehouse.query, DAYS_BY_HAND),
                "days": partial(by_user, warehouse, "2025-01", "daily"),
                "December": partial(by_user, warehouse, "2025-12", "daily"),
            }
        )
    expected = {(f"2025-{row['month']:02}", row["user"]): row["hours"] for row in rows["months by hand"]}
    found = {(row["period"], row["key"]): row["gpuHours"] for row in rows["months"]}
    assert found.keys() == expected.keys()
    assert all(math.isclose(found[key], hours, rel_tol=1e-12) for key, hours in expected.items())
    for name, since in ("days", START), ("December", MONTHS[-2]):
        hours = math.fsum(row["hours"] for row in rows["days by hand"] if row["day"] * DAY >= since)
        assert math.isclose(math.fsum(row["gpuHours"] for row in rows[name]), hours, rel_tol=1e-12)
    return seconds


def fill_with_jobs(folder: Path, past: int) -> None:
    """Fill a history with jobs and a price, and merge its tables, as ClickHouse does in time."""
    with open_warehouse(folder, None, Settings(), write=True) as warehouse:
        fill_jobs(warehouse, past)
        warehouse.change(
            ApplyBilling(msgspec.convert({"prices": [{"gpuHour": 2}]}, BillingSettings), "bench")
        )
        for table in "ledger_events", "ledger_allocations", "derived_jobs", "derived_job_events":
            warehouse.execute(f"OPTIMIZE TABLE {table} FINAL")


def time_jobs(folder: Path, past: int) -> dict[str, float]:
    with open_warehouse(folder, None, Settings()) as warehouse:
        reader = Reader(warehouse, Settings(), ADMIN)

        def ask(endpoint, **parameters) -> Callable:
            return partial(endpoint.compute, reader, endpoint.question.parameters(**parameters))

        [job] = ask(jobs.search, offset=past // 2, limit=1)().jobs
        name = f"{job.namespace}/{job.job}"
        seconds, answers = median_times(
            {
                "`top job`": ask(jobs.jobs),
                "A page of a search for past jobs": ask(jobs.search, state="finished", q="job-1"),
                "A past job's explanation": ask(jobs.explain, job=name),
                "Its events": ask(jobs.events, namespace=job.namespace, job=job.job),
                "Its use": ask(accounting.usage, filter=[f"job={name}"], range="2025-07"),
            }
        )
    current, page, explained, events, used = (answers[name] for name in seconds)
    assert (len(current), len(page.jobs), explained.job.job_uid, len(events)) == (200, 50, job.job_uid, 6)
    assert math.isclose(used.total["cost"], job.cost)
    return seconds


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
    parser.add_argument("--jobs", type=int, default=MANY_JOBS)
    arguments = parser.parse_args()
    count, job_seconds = arguments.allocations, []
    # A fresh process for each step, or the export would reuse memory that an earlier step had freed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        with tempfile.TemporaryDirectory() as name:
            fresh.submit(fill, Path(name), count).result()
            seconds = fresh.submit(time_reports, Path(name)).result()
            rows, added = fresh.submit(export_memory, Path(name), count).result()
        for past in arguments.jobs, FEW_JOBS:
            with tempfile.TemporaryDirectory() as name:
                fresh.submit(fill_with_jobs, Path(name), past).result()
                job_seconds.append(fresh.submit(time_jobs, Path(name), past).result())
    many, few = job_seconds
    year = f"A year of {count:,} allocations by user"
    show(
        [
            Result(
                f"{year} and month, against SQL by hand", seconds["months"], seconds["months by hand"], "s"
            ),
            Result(f"{year} and day, against SQL by hand", seconds["days"], seconds["days by hand"], "s"),
            Result("December by user and day, against the year", seconds["December"], seconds["days"], "s"),
            Result(f"Memory added by a raw export of {rows:,} rows", added, None, "MiB"),
            *(
                Result(
                    f"{name} among {arguments.jobs:,} past jobs, against {FEW_JOBS:,}",
                    many[name],
                    few[name],
                    "s",
                )
                for name in many
            ),
        ]
    )


if __name__ == "__main__":
    main()
