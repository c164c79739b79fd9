"""Waits on Microsoft's Philly trace without eviction: the default policy against strict order and greedy."""

import argparse

from benchmarks.report import Result, show
from benchmarks.simulation import simulate, traces

_LIMITS = {
    "meanWaitHours": ("mean wait", "h", 2.0),
    "largeJobP99WaitHours": ("p99 wait above 8 GPUs", "h", 20),
    "seconds": ("one run", "CPU s", 120),
}


def measure(nodes: str) -> list[Result]:
    arguments = ("--trace", traces() / "philly" / "philly.csv", "--nodes", nodes, "--no-eviction")
    ours, results = simulate(*arguments), []
    for key, (name, unit, limit) in _LIMITS.items():
        results.append(Result(name, ours[key], limit, unit, "<= 1"))
    for policy in ("fifo", "greedy"):
        peer = simulate(*arguments, "--policy", policy)
        for key, (name, unit, _) in _LIMITS.items():
            results.append(Result(f"{name}, against {policy}", ours[key], peer[key], unit, ""))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", default="80x8", help="the limits are those for 80x8")
    show(measure(parser.parse_args().nodes))
