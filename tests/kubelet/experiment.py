"""Puts pods through every ending under `slotstream run`, and saves the evidence. It must be started confined."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from streams.connector import KubeClient
from streams.connector.client.clock import timestamp
from streams.pipeline.tasks import run_together
from tests.chaos.truth import clock, witness
from tests.kubelet.endings import ABSENT_IMAGE, DISTURBED, ENDINGS, SEAT, UNDISTURBED, Ending
from tests.support.servers.kafka import Running
from tools.stack import manifests
from tools.stack.control_plane import control_plane
from tools.stack.kubelets import Kubelets
from tools.stack.node.kubelet import real_node
from tools.stack.processes import wait_until

REAL, SIMULATED, GPUS = "real", "simulated", 32
_SECONDS_BEFORE_ACTION = 8


class Evidence:
    """Gathered without slotstream. Times are in milliseconds, and pods go by name."""

    def __init__(self):
        self.events = []
        """A plain watch of pods, as `replay` reads it."""
        self.latest = {}
        self.held = {}
        """The first and last time at which the kubelet's own device manager listed devices for the pod."""
        self.devices = {}
        self.ran = {}
        """The last time at which the kernel listed a process of the pod."""
        self.restarted = None

    def note(self, change, pod):
        event = {"type": change, "object": pod, "time": clock()}
        self.events.append(event)
        self.latest[pod["metadata"]["name"]] = event

    def phase(self, name):
        event = self.latest.get(name)
        return event and ("Gone" if event["type"] == "DELETED" else event["object"]["status"]["phase"])

    def have_ended(self, names):
        return all(self.phase(name) in ("Gone", "Succeeded", "Failed") for name in names)

    def follow_devices(self, node, done):
        while not done.wait(0.1):
            self.devices = node.assignments() or {}
            for name in self.devices:
                self.held.setdefault(name, [clock(), 0])[1] = clock()
            self.ran |= dict.fromkeys(_processes().values(), clock())


class Experiment:
    def __init__(self, kube, node):
        self.kube, self.node, self.evidence = kube, node, Evidence()

    async def run(self):
        version = self.kube.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        async with KubeClient(self.kube.kubeconfig) as client:
            await run_together(
                self._all_endings(),
                witness(self.kube, self.evidence, version),
                Kubelets(client, real_nodes=[REAL]).run(),
            )

    async def _all_endings(self):
        seat = {SEAT: "1"}
        self.kube.patch(self.node.manifest, {"status": {"capacity": seat, "allocatable": seat}}, "status")
        await asyncio.sleep(1)
        lives = [(name, REAL) for name in ENDINGS]
        lives += [(name, SIMULATED) for name, each in UNDISTURBED.items() if each.simulated is not None]
        # Starting all containers at once would leave the kubelet seconds behind on a small machine.
        await asyncio.gather(*(self._live(*life, index * 0.4 % 8) for index, life in enumerate(lives)))
        await self._until(lambda: self.node.allocatable_gpus() == GPUS - 1, "the failed GPU to be withdrawn")
        await self._restart_the_kubelet()
        await self._lose_the_node()

    async def _lose_the_node(self):
        def is_deleted():
            # With no node left that is ready, Kubernetes would suspect itself and evict nothing.
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
            self.kube.patch(manifests.node(SIMULATED), {"status": {"conditions": [ready]}}, "status")
            return "deletionTimestamp" in self.evidence.latest["real-dead-node"]["object"]["metadata"]

        self.node.kubelet.kill()
        controllers = ["node-lifecycle-controller", "taint-eviction-controller"]
        with self.kube.controller_manager(
            controllers, "--node-monitor-period=1s", "--node-monitor-grace-period=3s"
        ):
            await self._until(is_deleted, "the pod's deletion from the unreachable node")

    async def _live(self, name, node, delay):
        await asyncio.sleep(delay)
        ending = ENDINGS[name]
        pod = self.kube.create(ending.pod(name, node))
        full_name = pod["metadata"]["name"]
        self.kube.request("POST", f"{self.kube.path(pod)}/binding", _about(pod, target={"name": node}))
        if name in DISTURBED or (ending.action and name not in ("failed-pull", "crash-loop")):
            await self._until(lambda: self.evidence.phase(full_name) == "Running", f"{full_name} to run")
        if ending.action:
            await self._act(ending.action, pod)
        if name not in DISTURBED:
            await self._until(lambda: self.evidence.have_ended([full_name]), f"{full_name} to end")

    async def _act(self, action, pod):
        path, name = self.kube.path(pod), pod["metadata"]["name"]
        if action == "break the image, then delete":
            main = pod["spec"]["containers"][0] | {"image": ABSENT_IMAGE}
            self.kube.patch(pod, {"spec": {"containers": [main]}})
        await asyncio.sleep(_SECONDS_BEFORE_ACTION)
        if action == "fail its GPU":
            self.node.plugin.fail(self.evidence.devices[name][0])
        elif action == "crowd out":
            spec = {"priorityClassName": "system-node-critical", "nodeName": REAL}
            self.kube.create(Ending("", "true", spec=spec, gpus=0, resources={SEAT: 1}).pod("critical", REAL))
        elif action == "force":
            self.kube.delete(pod, grace_seconds=0)
        elif action == "evict":
            self.kube.request(
                "POST", f"{path}/eviction", _about(pod, apiVersion="policy/v1", kind="Eviction")
            )
        else:
            self.kube.request("DELETE", path)

    async def _restart_the_kubelet(self):
        def delete(name):
            self.kube.request("DELETE", f"/api/v1/namespaces/default/pods/{name}")

        self.node.kubelet.kill()
        self.evidence.restarted = clock()
        delete("real-deleted-during-a-restart")
        os.kill(
            min(pid for pid, pod in _processes().items() if pod == "real-finishes-during-a-restart"),
            signal.SIGUSR1,
        )
        await asyncio.sleep(3)
        await asyncio.to_thread(self.node.start_kubelet)
        ended = ["real-deleted-during-a-restart", "real-finishes-during-a-restart"]
        await self._until(lambda: self.evidence.have_ended(ended), "the restarted kubelet to end two pods")
        delete("real-outlives-a-restart")
        await self._until(lambda: list(self.evidence.devices) == ["real-dead-node"], "one pod to be left")
        await self._until(lambda: self.evidence.phase("real-outlives-a-restart") == "Gone", "its removal")

    async def _until(self, probe, what):
        await asyncio.to_thread(wait_until, probe, what, 90)


def _processes():
    """The pod of each process that has one, by PID."""
    pods = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if name := process.environ().get("POD"):
                pods[process.pid] = name
    return pods


def _about(pod, **fields):
    return {"metadata": {"name": pod["metadata"]["name"]}, **fields}


def _query(folder, sql):
    command = [sys.executable, "-m", "streams", "sql", "--data", folder / "data", "-o", "json", sql]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(folder):
    # A kubelet that is starved by other tests releases devices seconds after their containers have exited.
    with suppress(PermissionError):
        os.nice(-10)
    with control_plane() as kube:
        kube.create(manifests.node(SIMULATED, GPUS))
        with Running(
            "slotstream", ["--kubeconfig", kube.kubeconfig, "--data", folder / "data"], folder
        ) as run:
            with real_node(kube, REAL, GPUS) as node:
                run.wait_until_ready()
                experiment = Experiment(kube, node)
                done = threading.Event()
                threading.Thread(target=experiment.evidence.follow_devices, args=(node, done)).start()
                try:
                    asyncio.run(experiment.run())
                finally:
                    done.set()
                    (folder / "evidence.json").write_text(json.dumps(vars(experiment.evidence)))
            over = clock() + 2000
            wait_until(lambda: _query(folder, f"SELECT 1 FROM clusters WHERE mark_ms > {over}"), "the mark")
            (folder / "rows.json").write_text(json.dumps(_query(folder, "SELECT * FROM allocations")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
