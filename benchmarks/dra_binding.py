"""Binding pods with DRA claims on kube-apiserver: slotstream through Kafka, against kube-scheduler.

Each contender gets a new cluster of nodes with 8 devices, in which the pods already wait, each with a claim for one
device. A rate runs up to the last bind: for slotstream from when it has listed the cluster, and for kube-scheduler
from its first bind. The bare writes are the three that a claim and its pod need, with no scheduler behind them.
"""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.binding import (
    PODS,
    Cluster,
    Run,
    drain,
    each_concurrently,
    slotstream_process,
    until,
    waiting_cluster,
)
from benchmarks.report import Result, show
from streams.connector import api_path
from streams.connector.client.rest import STRATEGIC_PATCH
from streams.connector.execute.devices.manifests import FINALIZER
from streams.settings.kubernetes import KubernetesSettings
from tools.stack.devices import DRA, DRIVER, claim, claiming, device_class, dra_node, gpu_slice
from tools.stack.kafka import kafka
from tools.stack.manifests import manifest, pod
from tools.stack.processes import free_ports

DEVICES = 8
CLAIMS = api_path(DRA, "resourceclaims", "default")


@asynccontextmanager
async def dra_cluster(nodes: int, count: int, scheduler: str) -> AsyncIterator[Cluster]:
    """On leaving, it checks that each pod has a device on its node, and that slotstream gave none twice."""
    pods = [claiming(pod(f"p{i}", gpus=0, schedulerName=scheduler), f"p{i}") for i in range(count)]
    async with waiting_cluster(0, pods) as cluster:
        cluster.plane.create(device_class())
        for path, objects in (
            (api_path("v1", "nodes"), (dra_node(f"n{index}") for index in range(nodes))),
            (api_path(DRA, "resourceslices"), (gpu_slice(f"n{index}", DEVICES) for index in range(nodes))),
            (CLAIMS, (claim(f"p{index}") for index in range(count))),
        ):
            await each_concurrently(cluster.client.request("POST", path, each) for each in objects)
        yield cluster
        node_of = {
            each["metadata"]["name"]: each["spec"]["nodeName"] for each in cluster.plane.items("v1", "Pod")
        }
        devices = [
            (result["pool"], result["device"])
            for each in cluster.plane.items(DRA, "ResourceClaim")
            for result in each["status"]["allocation"]["devices"]["results"]
            if result["pool"] == node_of[each["metadata"]["name"]]
        ]
        twice = len(devices) - len(set(devices))
        finding = (
            f"{scheduler} gave {count} pods {len(devices)} devices on their nodes, {twice} of them twice"
        )
        if len(devices) != count or (twice and scheduler == "slotstream"):
            raise AssertionError(finding)
        if twice:
            print(finding)


async def bare_rate(nodes: int, count: int) -> float:
    async with dra_cluster(nodes, count, "nobody") as cluster:
        uids = {
            each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.plane.items("v1", "Pod")
        }

        async def write(index: int) -> None:
            name, node = f"p{index}", f"n{index % nodes}"
            result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{index // nodes}"}
            holder = {"resource": "pods", "name": name, "uid": uids[name]}
            status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}
            for part, patch in (
                ("", {"metadata": {"finalizers": [FINALIZER]}}),
                ("/status", {"status": status}),
            ):
                await cluster.client.request(
                    "PATCH", f"{CLAIMS}/{name}{part}", patch, content_type=STRATEGIC_PATCH
                )
            binding = manifest("v1", "Binding", name, target={"name": node})
            await cluster.client.request("POST", f"{PODS}/{name}/binding", binding)

        began = time.monotonic()
        await each_concurrently(map(write, range(count)), KubernetesSettings().concurrent_binds)
        await until(lambda: len(cluster.bound) >= count)
        return count / (max(cluster.bound.values()) - began)


async def kube_scheduler(nodes: int, count: int) -> Run:
    async with dra_cluster(nodes, count, "default-scheduler") as cluster:
        launched = time.monotonic()
        with cluster.plane.scheduler() as process:
            return await drain(cluster, process, launched)


async def slotstream(nodes: int, count: int) -> Run:
    with kafka() as broker:
        async with dra_cluster(nodes, count, "slotstream") as cluster:
            launched = time.monotonic()
            with slotstream_process(
                cluster.plane, broker.address, f"127.0.0.1:{free_ports(1)[0]}"
            ) as process:
                await until(lambda: cluster.bound or "in step with" in process.log.read_text(), process)
                return await drain(cluster, process, launched, listed=time.monotonic())


async def measure(nodes: int) -> list[Result]:
    count = nodes * 5
    ours, peer = await slotstream(nodes, count), await kube_scheduler(nodes, count)
    return [
        Result("Pods with claims: rate against kube-scheduler", ours.rate, peer.rate, "binds/s"),
        Result(
            "Pods with claims: rate against the bare writes",
            ours.rate,
            await bare_rate(nodes, count),
            "binds/s",
        ),
        Result(
            "Pods with claims: launch to last bind", ours.seconds_from_launch, peer.seconds_from_launch, "s"
        ),
        Result("Pods with claims: CPU, launch to last bind", ours.cpu_from_launch, peer.cpu_from_launch, "s"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="with five pods each")
    show(asyncio.run(measure(max(2, parser.parse_args().nodes))))
