"""`make chaos`: the full experiment."""

import asyncio
import logging
import random
import re
import shutil
import signal
import statistics
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.checker import figures, wrong_total
from tests.chaos.experiment import run_experiment
from tests.chaos.faults import FAULTS, plan
from tests.chaos.machines import enter_private_mounts


@click.command()
@click.option("--faults", default=200, show_default=True, help="How many to inject.")
@click.option("--seed", type=int, help="Fixes the faults and the jobs. Default: a new one.")
@click.option("--only", default="", help="A regular expression for the names of the faults to use.")
def main(faults, seed, only):
    """Strike slotstream's real processes under load, and compare the outcome with the truth."""
    if not (kinds := [name for name in FAULTS if re.search(only, name)]):
        raise click.BadParameter("it matches none of:\n" + "\n".join(FAULTS), param_hint="--only")
    enter_private_mounts()
    logging.getLogger("aiokafka").setLevel("CRITICAL")  # It logs each try to reach a broker that is down.
    seed = random.randrange(10**6) if seed is None else seed
    logs = Path(tempfile.mkdtemp(prefix="slotstream-chaos-logs-"))
    print(f"Seed {seed}. The logs are in {logs}, and stay there if the run fails.", flush=True)
    outcome = asyncio.run(run_experiment(plan(faults, random.Random(seed), kinds), seed, logs))
    stalls = [seconds for _, seconds in outcome.stalls]
    for name, figure in {
        "Faults": outcome.faults,
        "Claims allocated": outcome.claims.allocations,
        **figures(outcome.history),
        "Losses of a broker that were timed": len(stalls),
        "Their median stall, in ms": round(1000 * statistics.median(stalls or [0])),
        "Their longest stall, in ms": round(1000 * max(stalls, default=0)),
    }.items():
        print(f"{figure:>10,}  {name}")
    outcome.problems += wrong_total(outcome.history)
    if outcome.problems:
        sys.exit("\n".join([*outcome.problems, f"FAILED with seed {seed}; see {logs}"]))
    shutil.rmtree(logs)
    print("Passed: the ledger agrees with the truth, no node was overcommitted, no gang is partly bound,")
    print("no device was leaked or given away twice, and no broker's loss stalled scheduling for long.")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    main()
