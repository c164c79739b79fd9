"""`slotstream explain`."""

import click
import msgspec

from streams.cli.options import Common, at_option, in_namespace, output_option, report_options
from streams.cli.render.output import print_chunks, print_document, print_rows
from streams.cli.sources import open_source
from streams.questions.jobs import ExplainParameters, explain
from streams.terminal import printable


@click.command("explain")
@report_options
@output_option
@click.argument("name", metavar="NAMESPACE/JOB")
@click.option("-n", "--namespace", help="The namespace of a JOB given alone.")
@at_option
def command(common: Common, output: str, name: str, namespace: str | None, at: str | None) -> None:
    """Say why a job waits: what is short, by how much, its place in line and when it may start."""
    wanted = ExplainParameters(job=in_namespace(name, namespace), cluster=common.cluster, at=at)
    with open_source(common) as source:
        answer = source.ask(explain, wanted)
    if output == "table":
        print_chunks(f"{heading + ':':<16}{printable(text)}\n" for heading, text in answer.lines)
    elif output == "csv":
        print_rows(
            ({"topic": topic, "text": text} for topic, text in answer.lines), ["topic", "text"], output
        )
    else:
        job = msgspec.to_builtins(answer.job)
        print_document(job | {"waitSecondsByCause": answer.wait_seconds_by_cause}, output)
