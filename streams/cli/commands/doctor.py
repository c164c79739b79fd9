"""`slotstream doctor`."""

import asyncio
from pathlib import Path

import click
import msgspec

from streams.cli.backends import choose_backends
from streams.cli.commands import run
from streams.cli.options import Common, common_options, output_option
from streams.cli.render.output import print_rows
from streams.errors import SlotstreamError
from streams.messages.base import Mode
from streams.runtime.doctor import examine
from streams.runtime.process import ClusterOptions, Role

_OF_RUN = ("kubeconfig", "context", "mode", "kafka", "role")


@click.command("doctor", params=[option for option in run.command.params if option.name in _OF_RUN])
@common_options
@output_option
def command(
    common: Common,
    kubeconfig: Path | None,
    context: str | None,
    mode: Mode,
    kafka: str | None,
    role: Role,
    output: str,
) -> None:
    """Check the connections, permissions and versions that `run` would need with these options."""
    backends = choose_backends(common, kafka)
    findings = asyncio.run(examine(ClusterOptions(kubeconfig, context, mode), backends, role))
    print_rows(
        msgspec.to_builtins(findings), {"check": "CHECK", "result": "RESULT", "detail": "DETAIL"}, output
    )
    if failed := [finding.check for finding in findings if finding.result == "failed"]:
        raise SlotstreamError(f"checks failed: {', '.join(dict.fromkeys(failed))}")
