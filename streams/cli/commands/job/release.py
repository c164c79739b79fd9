"""`slotstream job release`."""

from functools import partial
from typing import Any

import click

from streams.cli.commands.job._controls import control_options, run_control
from streams.cli.options import Common
from streams.connector.controls.jobs import release


@click.command("release")
@control_options
@click.option("--reason", default="", metavar="TEXT", help="Kept with the event.")
def command(_common: Common, reason: str, **options: Any) -> None:
    """Let a held job start. It keeps its place in line."""
    run_control(partial(release, reason=reason), "is released", **options)
