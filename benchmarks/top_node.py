"""`slotstream top node` against `kubectl get pods,nodes -A -o json`, each as a process on the same cluster.

The history is filled by replaying what kubectl wrote, so both answer about the very same objects.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.report import Result, show
from streams.connector import KubeClient
from tools.stack import manifests
from tools.stack.admin import Manifest
from tools.stack.control_plane import ControlPlane, control_plane

_PODS_PER_NODE = 10
_GPU_PODS_PER_NODE = 6
_GPUS_PER_NODE = 8
_WRITERS = 32
_ROUNDS = 2


def _objects(nodes: int) -> Iterator[Manifest]:
    for number in range(nodes):
        name = f"node-{number}"
        yield manifests.node(name, _GPUS_PER_NODE, {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})
        for slot in range(_PODS_PER_NODE):
            yield manifests.pod(f"pod-{number}-{slot}", int(slot < _GPU_PODS_PER_NODE), nodeName=name)


async def _fill(kube: ControlPlane, nodes: int) -> None:
    pending = _objects(nodes)
    paths = {kind: kube.collection("v1", kind, "default") for kind in ("Node", "Pod")}
    async with KubeClient(kube.kubeconfig) as client:

        async def write() -> None:
            for manifest in pending:
                await client.request("POST", paths[manifest["kind"]], manifest)

        await asyncio.gather(*(write() for _ in range(_WRITERS)))


def _seconds(command: Sequence[str | Path], output: Path) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(_ROUNDS):
        with output.open("wb") as file:
            started = time.perf_counter()
            subprocess.run(command, stdout=file, check=True)
            times.append(time.perf_counter() - started)
    return min(times)


def measure(nodes: int) -> list[Result]:
    with control_plane() as kube:
        asyncio.run(_fill(kube, nodes))
        listing, answer, data = (kube.folder / name for name in ("listing.json", "answer", "data"))
        kubectl = [kube.programs / "kubectl", "--kubeconfig", kube.kubeconfig, "--cache-dir", kube.folder]
        peer = _seconds([*kubectl, "get", "pods,nodes", "-A", "-o", "json"], listing)
        slotstream = [sys.executable, "-m", "streams"]
        subprocess.run([*slotstream, "replay", listing, "--data", data], check=True)
        results = []
        for options in (["-o", "json"], ["-d"], []):
            ours = _seconds([*slotstream, "top", "node", *options, "--data", data], answer)
            name = f"top node {' '.join(options)} ({nodes:,} nodes, {nodes * _PODS_PER_NODE:,} pods)"
            results.append(Result(" ".join(name.split()), ours, peer, "s"))
        expected = f"{nodes * _GPU_PODS_PER_NODE}/{nodes * _GPUS_PER_NODE} "
        if expected not in answer.read_text():
            raise SystemExit(f"top node did not show {expected}GPUs allocated")
        return results[::-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each with ten pods")
    show(measure(parser.parse_args().nodes))
