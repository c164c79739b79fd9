"""What `cluster rename` and `cluster delete` share."""

import click

from streams.cli.options import Common, check_cluster_name
from streams.cli.render.output import print_document, print_rows
from streams.pipeline.backends import Backends

kafka_option = click.option(
    "--kafka", envvar="SLOTSTREAM_KAFKA", metavar="HOSTS", help="Also drop its state on these brokers."
)


def backends_of(common: Common, cluster: str, kafka: str | None) -> Backends:
    check_cluster_name(cluster, "the cluster")
    return Backends(cluster, common.settings, common.data_folder, common.clickhouse, kafka)


def print_result(result: dict[str, object], output: str) -> None:
    if output == "csv":
        print_rows([result], list(result), output)
    elif output != "table":
        print_document(result, output)
