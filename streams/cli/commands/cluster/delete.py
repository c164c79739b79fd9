"""`slotstream cluster delete`."""

import sys

import click

from streams.cli.commands.cluster._change import backends_of, kafka_option, print_result
from streams.cli.options import Common, history_options, output_option
from streams.cli.render.output import note
from streams.errors import InvalidInputError
from streams.runtime.clusters import delete_cluster
from streams.warehouse.queries.clusters import summarize_clusters


@click.command("delete")
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask.")
@kafka_option
@history_options
@output_option
def command(common: Common, output: str, name: str, yes: bool, kafka: str | None) -> None:
    """Delete a cluster's whole history. Stop its `run` first."""

    def confirm() -> None:
        if yes:
            return
        hours = sum(row["hours"] for row in summarize_clusters(warehouse, name))
        loss = f"cluster {name} and its {hours:,.2f} GPU-hours for good"
        if not sys.stdin.isatty():
            raise InvalidInputError(f"this would delete {loss}: add --yes to do so")
        click.confirm(f"Delete {loss}?", abort=True, err=True)

    backends = backends_of(common, name, kafka)
    with backends.open_warehouse(write=False) as warehouse:
        delete_cluster(backends, warehouse, confirm)
    note(f"Deleted cluster {name}.")
    print_result({"cluster": name, "deleted": True}, output)
