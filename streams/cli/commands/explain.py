"""`slotstream explain`."""

import click

from streams.cli.options import Common, at_option, common_options, in_namespace, output_option
from streams.cli.render.output import print_chunks, print_document, print_rows
from streams.reports.explanations import explain_job
from streams.reports.jobs import find_job
from streams.terminal import printable
from streams.timestamps import parse_time
from streams.warehouse import open_warehouse


@click.command("explain")
@common_options
@output_option
@click.argument("name", metavar="NAMESPACE/JOB")
@click.option("-n", "--namespace", help="The namespace of a JOB given alone.")
@at_option
def command(common: Common, output: str, name: str, namespace: str | None, at: str | None) -> None:
    """Say why a job waits: what is short, by how much, its place in line and when it may start."""
    time = parse_time(at) if at else None
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        job = find_job(warehouse, in_namespace(name, namespace), common.cluster, time)
    if output == "table":
        print_chunks(f"{heading + ':':<16}{printable(text)}\n" for heading, text in explain_job(job))
    elif output == "csv":
        print_rows(
            ({"topic": topic, "text": text} for topic, text in explain_job(job)), ["topic", "text"], output
        )
    else:
        print_document(job, output)
