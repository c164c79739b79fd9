"""`slotstream job hold`."""

from functools import partial
from typing import Any

import click

from streams.cli.commands.job._controls import control_options, run_control
from streams.cli.options import Common
from streams.connector.controls.jobs import hold


@click.command("hold")
@control_options
@click.option("--reason", default="", metavar="TEXT", help="Kept with the event.")
def command(_common: Common, reason: str, **options: Any) -> None:
    """Keep a waiting job from starting, until it is released."""
    run_control(partial(hold, reason=reason), "is held", **options)
