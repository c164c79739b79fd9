"""`slotstream top idle`."""

import click

from streams.cli.options import Common, common_options, output_option
from streams.cli.render.output import note, print_rows
from streams.settings.section import parse_duration
from streams.timestamps import format_time
from streams.warehouse import open_warehouse
from streams.warehouse.queries.gpu_samples import idle_holders, last_sample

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
@common_options
def command(common: Common, duration: str, output: str) -> None:
    """List the pods that hold GPUs and use less than 5% of them."""
    idle_ms = parse_duration(duration)
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        rows = idle_holders(warehouse, common.cluster, idle_ms)
        if not rows and not last_sample(warehouse, common.cluster):
            note("No utilization has been sampled: set prometheus.url for `slotstream run`.")
    print_rows((row | {"idleSince": format_time(row["idleSince"])} for row in rows), _COLUMNS, output)
