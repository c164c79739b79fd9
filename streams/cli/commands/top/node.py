"""`slotstream top node`."""

from collections.abc import Sequence
from time import sleep

import click
import msgspec

from streams import topnode
from streams.cli.options import Common, report_options
from streams.cli.render.output import note, print_chunks, print_document, print_rows, print_warnings
from streams.cli.sources import open_source
from streams.errors import InvalidInputError, SlotstreamError
from streams.questions.nodes import NamedNodes, records
from streams.timestamps import format_time, parse_time

_REFRESH_SECONDS = 2


@click.command("node")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-d", "--details", is_flag=True, help="Show each node's pods and cards.")
@click.option("-m", "--gpu-mode", "mode", metavar="MODE", help="Only exclusive, share, topology or none.")
@click.option("--metric", is_flag=True, help="Add utilization and used memory from Prometheus.")
@click.option("--at", metavar="TIME", help="A past moment, such as 2026-03-01T09:00:00Z.")
@click.option("-r", "--refresh", is_flag=True, help=f"Print again every {_REFRESH_SECONDS} seconds.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "wide", "json", "yaml", "csv"]),
    default="table",
    help="Format.",
)
@report_options
def command(
    common: Common,
    names: tuple[str, ...],
    details: bool,
    mode: str | None,
    metric: bool,
    at: str | None,
    refresh: bool,
    output: str,
) -> None:
    """Show GPUs by node, and who holds them."""
    if refresh and at:
        raise InvalidInputError("--refresh follows the present, so it cannot be used with --at")
    when = None if at is None else parse_time(at)
    while True:
        # Opened for each round, so that a refreshing view never keeps a writer out of the folder.
        with open_source(common) as source:
            found = source.ask(records, NamedNodes(cluster=common.cluster, at=at, name=list(names)))
        nodes = found.build(mode)
        if not nodes:
            raise InvalidInputError(_nothing_found(common, names, mode, when))
        if metric:
            _add_metrics(common, nodes, when)
        _print(nodes, output, details=details, named=bool(names))
        if not details:
            _warn(nodes)
        if not refresh:
            return
        sleep(_REFRESH_SECONDS)
        print_chunks(["---\n" if output == "yaml" else "\n"])


def _nothing_found(common: Common, names: Sequence[str], mode: str | None, when: int | None) -> str:
    wanted = [
        f" named {' or '.join(names)}" if names else "",
        f" of mode {mode}" if mode else "",
        f" in cluster {common.cluster}" if common.cluster else "",
        "" if when is None else f" at {format_time(when)}",
    ]
    remedy = (
        "ask for less, or check the spelling" if any(wanted) else "fill it with `run`, `replay` or `demo`"
    )
    return f"the history has no node{''.join(wanted)}: {remedy}"


def _add_metrics(common: Common, nodes: Sequence[topnode.Node], when: int | None) -> None:
    clusters = sorted({node.cluster for node in nodes})
    try:
        metrics = topnode.get_node_gpu_metrics(common.settings.prometheus, clusters, when)
    except SlotstreamError as error:
        note(f"No metrics: {error}")
        return
    for node in nodes:
        node.metrics = metrics.get((node.cluster, node.name), ())
    if not any(node.metrics for node in nodes):
        note(
            "No metrics: Prometheus has no DCGM or Arena series for these nodes; check prometheus.nodeLabels"
        )


def _print(nodes: Sequence[topnode.Node], output: str, *, details: bool, named: bool) -> None:
    if output == "json":
        document = msgspec.json.encode(topnode.list_node_details(nodes))
        print_chunks([msgspec.json.format(document, indent=4).decode(), "\n"])
    elif output == "yaml":
        print_document(topnode.list_node_details(nodes), output)
    elif output == "csv":
        rows = [topnode.summary_row(node) for node in nodes]
        print_rows(rows, list(rows[0]), output)
    else:
        display = topnode.display_node_details if details else topnode.display_node_summary
        print_chunks([display(nodes, named=named)])


def _warn(nodes: Sequence[topnode.Node]) -> None:
    warnings = [f"node {node.name}: {warning}" for node in nodes for warning in node.warnings]
    print_warnings(warnings, "--details shows them all")
