"""`make chaos`: the full experiment."""

import asyncio
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.checker import figures, wrong_total
from tests.chaos.experiment import run_experiment
from tests.chaos.faults import plan


@click.command()
@click.option("--faults", default=56, show_default=True, help="How many to inject.")
@click.option("--seed", type=int, help="Fixes the faults and the jobs. Default: a new one.")
def main(faults, seed):
    """Strike slotstream's real processes under load, and compare the outcome with the truth."""
    seed = random.randrange(10**6) if seed is None else seed
    logs = Path(tempfile.mkdtemp(prefix="slotstream-chaos-logs-"))
    print(f"Seed {seed}. The logs are in {logs}, and stay there if the run fails.", flush=True)
    outcome = asyncio.run(run_experiment(plan(faults, random.Random(seed)), seed, logs))
    for name, figure in {
        "Faults": outcome.faults,
        "Claims allocated": outcome.claims.allocations,
        **figures(outcome.history),
    }.items():
        print(f"{figure:>10,}  {name}")
    outcome.problems += wrong_total(outcome.history)
    if outcome.problems:
        sys.exit("\n".join([*outcome.problems, f"FAILED with seed {seed}; see {logs}"]))
    shutil.rmtree(logs)
    print("Passed: the ledger agrees with the truth, no node was overcommitted, no gang is partly bound,")
    print("and no device was leaked or given away twice.")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    main()
