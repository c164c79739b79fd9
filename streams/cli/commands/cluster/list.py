"""`slotstream cluster list`."""

import click
import msgspec

from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import note, print_rows
from streams.cli.sources import open_source
from streams.questions.base import InCluster
from streams.questions.clusters import summaries

_COLUMNS = {
    "cluster": "CLUSTER",
    "source": "SOURCE",
    "until": "UNTIL",
    "pods": "PODS",
    "gpuHours": "GPU-HOURS",
    "sharesPodsWith": "SHARES PODS WITH",
    "uid": "UID",
}


@click.command("list")
@report_options
@output_option
def command(common: Common, output: str) -> None:
    """Show the stored clusters."""
    with open_source(common) as source:
        rows = msgspec.to_builtins(source.ask(summaries, InCluster(cluster=common.cluster)))
        if output in ("table", "csv"):
            rows = [row | {"sharesPodsWith": " ".join(row["sharesPodsWith"])} for row in rows]
        if rows or output != "table":
            print_rows(rows, _COLUMNS, output)
        else:
            note(why_empty(source, common.cluster, "There is nothing to list."))
