"""Waste on Microsoft's Philly trace: the causes, their balance against the capacity, and what recording them costs."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.report import Result, show
from benchmarks.simulation import traces
from streams.engine.waste.sampler import IdleSampler
from streams.messages.records import IdleCauses, Record
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.reports import ReportQuery, capacity_report
from streams.reports.waste.report import waste_report
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.simulator.fleets import read_fleet
from streams.simulator.runner import run_timed
from streams.simulator.traces import read_trace
from streams.warehouse import Warehouse, open_warehouse


def record(warehouse: Warehouse, nodes: str, most_jobs: int | None) -> int:
    """Schedule the trace under the default policy and store its ledger. Returns the number of samples stored."""
    jobs = read_trace(traces() / "philly" / "philly.csv").jobs[:most_jobs]
    ledger: list[Record] = []
    run_timed(jobs, read_fleet(nodes), Settings(), lambda _: None, ledger=ledger)
    warehouse.store(ledger)
    return sum(isinstance(each, IdleCauses) for each in ledger)


def measure(warehouse: Warehouse, nodes: str, most_jobs: int | None) -> list[Result]:
    sampling, pass_time = [0.0], IdleSampler.pass_time

    def timed(sampler: IdleSampler, until: int, **state: bool) -> IdleCauses | None:
        began = time.thread_time()
        sample = pass_time(sampler, until, **state)
        sampling[0] += time.thread_time() - began
        return sample

    IdleSampler.pass_time = timed  # type: ignore[assignment]
    began = time.thread_time()
    samples = record(warehouse, nodes, most_jobs)
    recorded, ready = time.thread_time() - began, time.process_time()
    capacity = capacity_report(warehouse, BillingSettings(), ReportQuery()).total
    between = time.process_time()
    waste, _ = waste_report(warehouse, BillingSettings(), ReportQuery(by=["reason"]))
    seconds = time.process_time() - between
    unallocated = (capacity["capacityGpuHours"] or 0) - (capacity["allocatedGpuHours"] or 0)
    hours = {f"{row['cause']}, {row['reason']}": row["gpuHours"] for row in waste.rows}
    causes = {name: amount for name, amount in hours.items() if not name.startswith("lost-to-eviction")}
    other = sum(amount for name, amount in causes.items() if name.startswith("other"))
    return [
        *(
            Result(f"{name}, against unallocated", amount, unallocated, "GPU-h")
            for name, amount in causes.items()
        ),
        Result("all causes, against unallocated", sum(causes.values()), unallocated, "GPU-h"),
        Result("other", 100 * other / unallocated, None, "% of unallocated"),
        Result("sampling, against the rest of the run", sampling[0], recorded - sampling[0], "CPU s"),
        Result("samples stored", samples, None, ""),
        Result("`waste`, against `usage --capacity`", seconds, between - ready, "CPU s"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", default="80x8", help="the fleet, as COUNTxGPUS")
    parser.add_argument("--jobs", type=int, help="only the first so many")
    options = parser.parse_args()
    relax_garbage_collection()
    with (
        tempfile.TemporaryDirectory() as folder,
        open_warehouse(Path(folder), None, Settings(), write=True) as opened,
    ):
        show(measure(opened, options.nodes, options.jobs))
