"""GPUs allocated at a load of 130%, against the figures that Weng et al. published (USENIX ATC 2023)."""

import argparse
from collections.abc import Iterator
from statistics import mean, pstdev

from benchmarks.report import Result, show
from benchmarks.simulation import simulate, traces

# BestFit and FGD: means of ten runs, from the results in hkust-adsl/kubernetes-scheduler-simulator.
_PUBLISHED = {
    "default": (93.08, 95.39),
    "gpushare40": (91.69, 94.15),
    "gpuspec20": (93.30, 94.84),
    "multigpu30": (94.72, 96.46),
}
_FIRST_SEED = 42


def measure(name: str, policy: str, seeds: int) -> Iterator[Result]:
    folder = traces() / "openb"
    files = (
        "--trace",
        folder / f"openb_pod_list_{name}.csv",
        "--nodes",
        folder / "openb_node_list_gpu_node.csv",
    )
    runs = [
        simulate(*files, "--protocol", "packing", "--policy", policy, "--seed", seed)
        for seed in range(_FIRST_SEED, _FIRST_SEED + seeds)
    ]
    percents = [each["allocationPercent"] for each in runs]
    ours, (best_fit, fgd) = mean(percents), _PUBLISHED[name]
    print(
        f"{policy} on {name}: {ours:.2f}, deviation {pstdev(percents):.2f}, least {min(percents):.2f}",
        flush=True,
    )
    if policy == "bestfit":
        yield Result(f"{name}: GPUs allocated by bestfit, against BestFit", ours, best_fit, "%")
    else:
        yield Result(f"{name}: idle GPUs, against FGD", 100 - ours, 100 - fgd, "%")
        yield Result(f"{name}: slowest run", max(each["seconds"] for each in runs), None, "CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = parser.parse_args().seeds
    cases = [("default", "bestfit"), *((name, "default") for name in _PUBLISHED)]
    show([result for case in cases for result in measure(*case, seeds)])
