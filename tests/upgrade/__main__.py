"""Part of `make chaos`: a rolling upgrade from the last release, under load."""

import asyncio
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.release import LAST_RELEASE
from tests.upgrade.experiment import ORDER, run_upgrade


@click.command()
@click.option("--from", "commit", default=LAST_RELEASE, show_default=True, help="The old version's commit.")
@click.option("--order", default=",".join(ORDER), show_default=True, help="Roles joined by + roll together.")
@click.option("--seed", type=int, help="Fixes the jobs. Default: a new one.")
def main(commit, order, seed):
    """Replace the old version's processes one by one, and compare the history with the truth."""
    steps = [step.split("+") for step in order.split(",")]
    if sorted(role for step in steps for role in step) != sorted(ORDER):
        raise click.BadParameter(f"name each of {', '.join(ORDER)} once", param_hint="--order")
    seed = random.randrange(10**6) if seed is None else seed
    logs = Path(tempfile.mkdtemp(prefix="slotstream-upgrade-logs-"))
    print(f"Seed {seed}. The logs are in {logs}, and stay there if the run fails.", flush=True)
    figures, problems = asyncio.run(run_upgrade(commit, steps, seed, logs))
    for name, figure in figures.items():
        print(f"{figure:>10,}  {name}")
    if problems:
        sys.exit("\n".join([*problems, f"FAILED with seed {seed}; see {logs}"]))
    shutil.rmtree(logs)
    print(
        "Passed: the upgrade lost no row and no job, set nothing aside, and left the resident gang running."
    )


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    main()
