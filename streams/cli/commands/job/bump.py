"""`slotstream job bump`."""

from functools import partial
from typing import Any

import click

from streams.cli.commands.job._controls import control_options, run_control
from streams.cli.options import Common
from streams.connector.controls.jobs import bump


@click.command("bump")
@control_options
@click.option("--reason", default="", metavar="TEXT", help="Kept with the event. A bump needs one.")
@click.option("--cancel", is_flag=True, help="Take a bump back.")
def command(_common: Common, reason: str, cancel: bool, **options: Any) -> None:
    """Put a waiting job ahead of all others. A bump evicts nobody, and lifts no limit."""
    if not (cancel or reason.strip()):
        raise click.UsageError("give --reason: the job passes others, whose owners will ask why")
    done = "is no longer bumped" if cancel else "goes first"
    run_control(partial(bump, reason=reason, cancel=cancel), done, **options)
