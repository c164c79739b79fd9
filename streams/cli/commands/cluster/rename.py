"""`slotstream cluster rename`."""

import click

from streams.cli.commands.cluster._change import backends_of, kafka_option, print_result
from streams.cli.options import Common, check_cluster_name, history_options, output_option
from streams.cli.render.output import note
from streams.runtime.clusters import rename_cluster


@click.command("rename")
@click.argument("old")
@click.argument("new")
@kafka_option
@history_options
@output_option
def command(common: Common, output: str, old: str, new: str, kafka: str | None) -> None:
    """Give a cluster and all its history another name. Stop its `run` first."""
    check_cluster_name(new, "NEW")
    backends = backends_of(common, old, kafka)
    with backends.open_warehouse(write=False) as warehouse:
        rename_cluster(backends, warehouse, new)
    note(f"Renamed cluster {old} to {new}. From now on, give `run` and `replay` --cluster {new}.")
    print_result({"cluster": new, "renamedFrom": old}, output)
