"""Waits on Microsoft's Philly trace without eviction: the default policy against strict order and greedy."""

import argparse

from benchmarks.report import Result, show
from benchmarks.simulation import simulate, traces

_MEASURES = {
    "meanWaitHours": ("mean wait", "h"),
    "largeJobP99WaitHours": ("p99 wait above 8 GPUs", "h"),
    "seconds": ("one run", "CPU s"),
}


def measure(nodes: str) -> list[Result]:
    arguments = ("--trace", traces() / "philly" / "philly.csv", "--nodes", nodes, "--no-eviction")
    ours, results = simulate(*arguments), []
    for policy in ("fifo", "greedy"):
        peer = simulate(*arguments, "--policy", policy)
        for key, (name, unit) in _MEASURES.items():
            results.append(Result(f"{name}, against {policy}", ours[key], peer[key], unit))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", default="80x8", help="the fleet, as COUNTxGPUS")
    show(measure(parser.parse_args().nodes))
