"""`slotstream cluster`."""

import sys

import click
import msgspec

from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, check_cluster_name, history_options, output_option, report_options
from streams.cli.render.output import note, print_document, print_rows
from streams.cli.sources import open_source
from streams.errors import InvalidInputError
from streams.pipeline.backends import Backends
from streams.questions.base import InCluster
from streams.questions.clusters import summaries
from streams.warehouse.queries.clusters import summarize_clusters

_COLUMNS = {
    "cluster": "CLUSTER",
    "source": "SOURCE",
    "until": "UNTIL",
    "pods": "PODS",
    "gpuHours": "GPU-HOURS",
    "sharesPodsWith": "SHARES PODS WITH",
    "uid": "UID",
}
kafka_option = click.option(
    "--kafka", envvar="SLOTSTREAM_KAFKA", metavar="HOSTS", help="Also drop its state on these brokers."
)


@click.group("cluster")
def command() -> None:
    """List, rename or delete the stored clusters."""


@command.command("list")
@report_options
@output_option
def list_clusters(common: Common, output: str) -> None:
    """Show the stored clusters."""
    with open_source(common) as source:
        rows = msgspec.to_builtins(source.ask(summaries, InCluster(cluster=common.cluster)))
        if output in ("table", "csv"):
            rows = [row | {"sharesPodsWith": " ".join(row["sharesPodsWith"])} for row in rows]
        if rows or output != "table":
            print_rows(rows, _COLUMNS, output)
        else:
            note(why_empty(source, common.cluster, "There is nothing to list."))


@command.command("rename")
@click.argument("old")
@click.argument("new")
@kafka_option
@history_options
@output_option
def rename(common: Common, output: str, old: str, new: str, kafka: str | None) -> None:
    """Give a cluster and all its history another name. Stop its `run` first."""
    from streams.runtime.clusters import rename_cluster

    check_cluster_name(new, "NEW")
    backends = _backends(common, old, kafka)
    with backends.open_warehouse(write=False) as warehouse:
        rename_cluster(backends, warehouse, new)
    note(f"Renamed cluster {old} to {new}. From now on, give `run` and `replay` --cluster {new}.")
    _print_result({"cluster": new, "renamedFrom": old}, output)


@command.command("delete")
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask.")
@kafka_option
@history_options
@output_option
def delete(common: Common, output: str, name: str, yes: bool, kafka: str | None) -> None:
    """Delete a cluster's whole history. Stop its `run` first."""
    from streams.runtime.clusters import delete_cluster

    def confirm() -> None:
        if yes:
            return
        hours = sum(row["hours"] for row in summarize_clusters(warehouse, name))
        loss = f"cluster {name} and its {hours:,.2f} GPU-hours for good"
        if not sys.stdin.isatty():
            raise InvalidInputError(f"this would delete {loss}: add --yes to do so")
        click.confirm(f"Delete {loss}?", abort=True, err=True)

    backends = _backends(common, name, kafka)
    with backends.open_warehouse(write=False) as warehouse:
        delete_cluster(backends, warehouse, confirm)
    note(f"Deleted cluster {name}.")
    _print_result({"cluster": name, "deleted": True}, output)


def _backends(common: Common, cluster: str, kafka: str | None) -> Backends:
    check_cluster_name(cluster, "the cluster")
    return Backends(cluster, common.settings, common.data_folder, common.clickhouse, kafka)


def _print_result(result: dict[str, object], output: str) -> None:
    if output == "csv":
        print_rows([result], list(result), output)
    elif output != "table":
        print_document(result, output)
