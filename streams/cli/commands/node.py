"""`slotstream node`."""

import asyncio

import click

from streams.cli.options import Common, cluster_options, common_options, output_option
from streams.cli.render.output import print_rows
from streams.connector import KubeClient
from streams.connector.controls.annotations import Carrier
from streams.connector.controls.nodes import cancel_maintenance, plan_maintenance
from streams.kube.controls import MAINTENANCE, Note
from streams.settings.section import parse_duration
from streams.timestamps import parse_time
from streams.training.manifests.rules import check_object_name

_COLUMNS = {"node": "NODE", "start": "START", "end": "END", "replaces": "REPLACES"}


@click.group("node")
def command() -> None:
    """Plan the maintenance of nodes."""


@command.command("maintain")
@common_options
@output_option
@cluster_options
@click.argument("names", nargs=-1, required=True, metavar="NODE...")
@click.option("--at", metavar="TIME", help="The start, such as 2026-03-01T09:00:00Z, or now.")
@click.option("--for", "length", metavar="DURATION", help="Such as 2h.")
@click.option("--cancel", is_flag=True, help="Remove the window, or end it early.")
@click.option(
    "--reason", default="", metavar="TEXT", help="Kept with the event, and shown to the jobs' owners."
)
def maintain(
    _common: Common,
    output: str,
    kubeconfig: str | None,
    context: str | None,
    names: tuple[str, ...],
    at: str | None,
    length: str | None,
    cancel: bool,
    reason: str,
) -> None:
    """Have nodes empty for a time.

    Until then they take only pods whose time limit ends in time. At the start, what is left is evicted.
    """
    if (at or length) if cancel else not (at and length):
        raise click.UsageError("give both --at and --for, or else --cancel")
    for name in names:
        check_object_name("node name", name)
    start, milliseconds = parse_time(at) if at and at != "now" else None, parse_duration(length or "0")

    async def write() -> tuple[Note, list[Carrier]]:
        async with KubeClient(kubeconfig, context) as client:
            if cancel:
                return await cancel_maintenance(client, names, reason)
            return await plan_maintenance(client, names, start, milliseconds, reason)

    note, nodes = asyncio.run(write())
    first, _, last = note.target.partition("/")
    shared = {"start": first or None, "end": last or None, "author": note.author, "reason": note.reason}
    rows = (
        {"node": each.metadata["name"], **shared, "replaces": each.annotations.get(MAINTENANCE)}
        for each in nodes
    )
    print_rows(rows, _COLUMNS, output)
