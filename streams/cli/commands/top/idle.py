"""`slotstream top idle`."""

import click

from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import note, print_rows
from streams.cli.sources import open_source
from streams.questions import nodes
from streams.settings.section import parse_duration

_COLUMNS = {
    "namespace": "NAMESPACE",
    "pod": "POD",
    "user": "USER",
    "node": "NODE",
    "model": "MODEL",
    "gpus": "GPUS",
    "idleSince": "IDLE SINCE",
    "idleGpuHours": "IDLE GPU-HOURS",
    "cluster": "CLUSTER",
}


@click.command("idle")
@click.option("--for", "duration", default="1h", show_default=True, help="Idle for at least this long.")
@output_option
@report_options
def command(common: Common, duration: str, output: str) -> None:
    """List the pods that hold GPUs and use less than 5% of them."""
    parse_duration(duration)  # Refuse a bad one without waiting for ClickHouse to start.
    with open_source(common) as source:
        idle = source.ask(nodes.idle, nodes.IdleParameters(cluster=common.cluster, duration=duration))
    if not idle.sampled:
        note("No utilization has been sampled: set prometheus.url for `slotstream run`.")
    print_rows(idle.rows, _COLUMNS, output)
