"""`slotstream demo`."""

import asyncio
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import click

from streams.answers.query import ReportQuery
from streams.cli.options import Common, common_options, demo_folder
from streams.cli.render.output import note, print_chunks, progress
from streams.cli.render.usage import print_report
from streams.reports import usage_report
from streams.reports.jobs import list_jobs
from streams.settings import Settings
from streams.timestamps import MINUTE
from streams.topnode import build_nodes, display_node_summary
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.queries.jobs import JobFilter


@click.command("demo")
@common_options
@click.option("--serve", is_flag=True, help="Keep the page and the HTTP API up afterwards.")
@click.option("--listen", envvar="SLOTSTREAM_LISTEN", metavar="ADDR", help="HOST:PORT, with --serve.")
def command(common: Common, serve: bool, listen: str | None) -> None:
    """Run a generated week on a mixed GPU cluster through the engine, and show the reports."""
    from streams.simulator.demo.cluster import WEEK
    from streams.simulator.demo.week import store_week

    if serve:
        _check_address(common.settings, listen)
    cluster, billing = common.cluster or "demo", common.settings.billing
    folder = common.data or demo_folder()
    now = time.time_ns() // 10**6 // MINUTE * MINUTE
    with open_warehouse(folder, common.clickhouse, common.settings, write=True) as warehouse:
        with progress("Scheduling a week", WEEK) as advance:
            jobs = store_week(warehouse, cluster, now, billing, advance)
        note(f"Scheduled {jobs} generated jobs over the last 7 days, as cluster {cluster}.")
        print_chunks(["\n"])
        print_report(usage_report(warehouse, billing, ReportQuery(cluster=cluster)))
        print_chunks(["\n", display_node_summary(build_nodes(warehouse, cluster=cluster)), "\n"])
        place = "--clickhouse URL" if common.clickhouse else f"--data {shlex.quote(str(folder))}"
        _suggest(warehouse, cluster, place)
        if serve:
            asyncio.run(_serve(warehouse, common.settings, listen))
        else:
            again = f"demo --serve {place}" if common.data or common.clickhouse else "demo --serve"
            note(f"`{_program()} {again}` shows all this on a page.")


def _program() -> str:
    """The command that runs this program again. After `make demo` it is not on the path."""
    called, found = Path(sys.argv[0]), shutil.which("slotstream")
    if called.name != "slotstream" or (found and Path(found).resolve() == called.resolve()):
        return "slotstream"
    return shlex.quote(sys.argv[0])


def _check_address(settings: Settings, listen: str | None) -> None:
    """Fail on a bad address now, rather than after the week has been scheduled."""
    from streams.access.credentials import read_token
    from streams.api.address import open_socket

    open_socket(listen or settings.http.listen, read_token(settings.http)).close()


def _suggest(warehouse: Warehouse, cluster: str, place: str) -> None:
    waiting = [job for job in list_jobs(warehouse, JobFilter(cluster)) if job.state == "waiting"]
    largest = sorted(waiting, key=lambda job: job.requested_gpus)[-1:]
    note("Ask it more:")
    for words in (
        "usage --by label:project --period daily",
        "top job",
        "top queue",
        *(f"explain {job.namespace}/{job.job}" for job in largest),
        "events --type preempted",
    ):
        note(f"  {_program()} {words} {place}")


async def _serve(warehouse: Warehouse, settings: Settings, listen: str | None) -> None:
    from streams.api import serve
    from streams.logs import configure_logging

    configure_logging(settings.log)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serve(warehouse, settings, listen) as address:
        note(f"The page is at {address}/ until you press Ctrl-C.")
        await stop.wait()
