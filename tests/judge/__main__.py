"""Judges the scheduler on small random clusters, against an exhaustive search."""

import argparse
import sys

from tests.judge import moves, verdict

parser = argparse.ArgumentParser(prog="python -m tests.judge", description=__doc__)
parser.add_argument("--seeds", type=int, default=300, help="how many seeds to try")
parser.add_argument("--first", type=int, default=0, help="the first of them")
parser.add_argument("--seed", type=int, help="try only this seed")
parser.add_argument("-v", "--verbose", action="store_true", help="with --seed, print the whole case")
parser.add_argument("--moves", action="store_true", help="judge `defragment` in place of eviction")
options = parser.parse_args()
judge = moves if options.moves else verdict

if options.seed is not None:
    faults = judge.try_seed(options.seed, print if options.verbose else None).faults
    if not options.verbose:
        print(faults or "no fault")
    sys.exit(bool(faults))
tally = judge.Tally(range(options.first, options.first + options.seeds))
print(tally)
sys.exit(not tally.passed)
