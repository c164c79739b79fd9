"""How long each view of the page takes to open in Chromium, on a large history in the embedded ClickHouse.

The time runs from asking for the address in a new tab until the view is drawn with all its figures.
"""

import argparse
import asyncio
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from playwright.async_api import Browser, async_playwright

from benchmarks.job_history import CLUSTER, END, START, fill_jobs
from benchmarks.report import Result, show
from streams.access.tokens import create_token
from streams.api import serve
from streams.messages.records import NodeChange, QueueState
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.timestamps import DAY, HOUR
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.admin.settle import settle_all
from streams.warehouse.billing_rules import ApplyBilling
from tools.stack import manifests

_LIMIT_SECONDS = 2
_ROUNDS = 3
# These are loaded only on request, and have no limit.
_ON_REQUEST = {
    "Queues with past waits": ("view=queues&waits=true", "[aria-label='Past waits'] tbody tr"),
    "A draft invoice": ("view=invoice&month=2025-12", "tbody tr"),
}
_BILLING = {
    "prices": [{"gpuHour": 2}],
    "teams": [{"name": f"team-{number}", "namespaces": [f"team-{number}"]} for number in range(40)],
}
_SAMPLES = f"""
    INSERT INTO ledger_gpu_samples (cluster, time, uid, segment, since, utilization, memoryBytes)
    SELECT cluster, sampled, uid, segment, sampled - {HOUR}, cityHash64(uid, sampled) % 100 / 100, 0
    FROM ledger_allocations ARRAY JOIN range({END - DAY + HOUR}, {END + 1}, {HOUR}) AS sampled
    WHERE start < sampled AND ifNull(`end` >= sampled, true)"""


def _nodes(count: int) -> Iterator[NodeChange]:
    details = {"dialect": "whole", "offers": {manifests.GPU: {"capacity": 8, "allocatable": 8}}}
    for number in range(count):
        name = f"node-{number}"
        labels = {f"example.org/label-{each}": name for each in range(20)}
        yield NodeChange(
            cluster=CLUSTER,
            node=name,
            time=START,
            pool=f"pool-{number % 5}",
            model="A100",
            gpus=8,
            gpu_details=details,
            object=json.dumps(manifests.node(name, 8, labels)),
        )


def _queues() -> Iterator[QueueState]:
    amounts = {name: {"gpus": 4000.0} for name in ("guarantee", "deserved", "allocated")}
    for instant in range(END - 30 * DAY, END + 1, HOUR // 12):
        for number in range(8):
            yield QueueState(cluster=CLUSTER, queue=f"queue-{number}", time=instant, **amounts)


def _fill(warehouse: Warehouse, past: int, nodes: int) -> None:
    # So many current jobs hold about four in five of the GPUs.
    fill_jobs(warehouse, past, current=nodes * 8 // 5, nodes=nodes)
    warehouse.store([*_nodes(nodes), *_queues()])
    warehouse.execute(_SAMPLES)
    warehouse.change(ApplyBilling(msgspec.convert(_BILLING, BillingSettings), "benchmark"))
    settle_all(warehouse)


def _views(warehouse: Warehouse) -> dict[str, tuple[str, str]]:
    """Each view's address, and something that it shows only if it has its figures."""
    [current] = warehouse.query("SELECT min(job) AS job FROM allocations WHERE namespace = 'team-0' AND open")
    [old] = warehouse.query(
        "SELECT job FROM ledger_allocations WHERE namespace = 'team-0' ORDER BY created LIMIT 1"
    )
    return {
        "Jobs": ("view=jobs", "tbody tr"),
        "Jobs, searched": (f"view=jobs&q={old['job']}", "tbody tr"),
        "A job from a year ago": (f"view=job&job=team-0/{old['job']}", ".strip"),
        "A job that runs": (f"view=job&job=team-0/{current['job']}", ".column"),
        "Queues": ("view=queues", "[aria-label='Who waits'] tbody tr"),
        "Costs": ("view=costs", ".column"),
        "Waste": ("view=waste", ".column"),
        "Nodes": ("view=nodes", ".gpu i"),
    }


async def _seconds(browser: Browser, url: str, token: str, shown: str) -> float:
    async with await browser.new_context() as context:
        await context.add_init_script(f"sessionStorage.setItem('token', {json.dumps(token)})")
        page = await context.new_page()
        # Chromium goes on setting up a new window for a while, which is not the page's time.
        await asyncio.sleep(1)
        started = time.perf_counter()
        await page.goto(url, wait_until="commit")
        await page.wait_for_function("() => document.querySelector('main[aria-busy=false]')", timeout=120_000)
        await page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
        seconds = time.perf_counter() - started
        if not await page.locator(shown).count():
            raise SystemExit(f"{url} showed no figures: {await page.inner_text('body')}")
        return seconds


async def _measure(warehouse: Warehouse) -> list[Result]:
    holders = {"administrator": ("admin", ""), "team": ("team", "team-0")}
    tokens = {who: create_token(warehouse, *holder, DAY)[0] for who, holder in holders.items()}
    results = []
    async with serve(warehouse, Settings(), "0") as url, async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for name, (address, shown) in _views(warehouse).items():
            for who, token in tokens.items():
                times = [await _seconds(browser, f"{url}/#{address}", token, shown) for _ in range(_ROUNDS)]
                results.append(Result(f"{name}, as {who}", statistics.median(times), None, "s"))
        for name, (address, shown) in _ON_REQUEST.items():
            seconds = await _seconds(browser, f"{url}/#{address}", tokens["administrator"], shown)
            results.append(Result(name, seconds, None, "s"))
        await browser.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="past jobs, spread over a year")
    parser.add_argument("--nodes", type=int, default=5000, help="each with 8 GPUs")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        open_warehouse(Path(folder), None, Settings(), write=True) as warehouse,
    ):
        _fill(warehouse, options.jobs, options.nodes)
        results = asyncio.run(_measure(warehouse))
    show(results)
    if slow := [each.name for each in results if each.ours > _LIMIT_SECONDS and each.name not in _ON_REQUEST]:
        raise SystemExit(f"over {_LIMIT_SECONDS} s: {'; '.join(slow)}")


if __name__ == "__main__":
    main()
