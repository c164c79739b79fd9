"""The CPU time and results of `simulate` on Philly and on a packing run, against the last release's."""

import argparse
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.release import CHECKOUT, environment, unpack_release
from benchmarks.report import Result, show
from benchmarks.simulation import simulate, simulate_several, traces

_WAITS = {
    "meanWaitHours": ("mean wait", "h"),
    "p99WaitHours": ("p99 wait", "h"),
    "largeJobP99WaitHours": ("p99 wait above 8 GPUs", "h"),
}
_ALLOCATION = {"allocationPercent": ("GPUs allocated", "%")}
_PACKING_ROUNDS = 5


def compare(
    name: str, arguments: Sequence[object], figures: Mapping[str, tuple[str, str]], release: Path, rounds: int
) -> Iterator[Result]:
    """Run both versions in turn, and take the fastest round of each."""
    versions = [environment(CHECKOUT), environment(release)]
    runs = [[simulate(*arguments, variables=each) for each in versions] for _ in range(rounds)]
    ours, theirs = (min(each, key=lambda run: run["seconds"]) for each in zip(*runs, strict=True))
    for key, (figure, unit) in {"seconds": ("time", "CPU s"), **figures}.items():
        yield Result(f"{name}: {figure}", ours[key], theirs[key], unit)


def in_parallel(arguments: Sequence[object]) -> Result:
    began = time.monotonic()
    _, seconds = simulate_several(*arguments, "--policy", "default", "--policy", "bestfit")
    return Result(
        "Two policies: time on the clock, against their CPU time", time.monotonic() - began, seconds, "s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="of Philly, which takes over a minute each")
    rounds, openb = parser.parse_args().rounds, traces() / "openb"
    philly = ("--trace", traces() / "philly" / "philly.csv", "--nodes", "80x8", "--no-eviction")
    packing = (
        *("--protocol", "packing", "--trace", openb / "openb_pod_list_default.csv"),
        *("--nodes", openb / "openb_node_list_gpu_node.csv"),
    )
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(Path(folder) / "release")
        show(
            [
                *compare("Packing", packing, _ALLOCATION, release, _PACKING_ROUNDS),
                *compare("Philly", philly, _WAITS, release, rounds),
                in_parallel(packing),
            ]
        )


if __name__ == "__main__":
    main()
