"""One upgrade under load, judged as a chaos run is, with no allowance for a missing row."""

import asyncio
import random
import time
from collections import defaultdict
from itertools import pairwise

from streams.connector import KubeClient
from streams.pipeline.tasks import run_together
from tests.chaos.checker import History, figures, violations, wrong_total
from tests.chaos.truth import GPU, Truth, clock, witness
from tests.chaos.workload import Workload
from tests.support.connector import eventually, running
from tests.upgrade.installation import installation
from tools.stack.kubelets import Kubelets
from tools.stack.manifests import VOLCANO, manifest

ORDER = ("sink", "worker", "connector")
"""As CHANGELOG.md gives it."""
_PATIENCE_SECONDS = 120
_SECONDS_PER_STAGE = 15
_RESIDENT = "resident"
_ROWS = "SELECT uid, pod, node, gpus, user, queue, start_ms, end_ms, estimated FROM allocations"


async def run_upgrade(commit, steps, seed, logs):
    """Returns the figures and the problems. Each step is a list of roles that roll at the same time."""
    with installation(commit, logs) as site:
        nodes = site.kube.items("v1", "Node")
        truth = Truth({node["metadata"]["name"]: int(node["status"]["allocatable"][GPU]) for node in nodes})
        version = site.kube.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        async with KubeClient(site.kube.kubeconfig) as client:
            upgrade = _Upgrade(site, _WithoutClaims(client, truth, random.Random(seed)), truth)
            await run_together(
                upgrade.run(steps),
                site.watch_for_exits(),
                Kubelets(client).run(),
                witness(site.kube, truth, version),
            )
        return upgrade.figures, upgrade.problems


class _WithoutClaims(Workload):
    """The old version allocates no DRA devices."""

    async def submit(self, name, size, gpus, team="vision", priority="urgent", claims=False):
        return await super().submit(name, size, gpus, team, priority)


class _Upgrade:
    def __init__(self, site, workload, truth):
        self._site = site
        self._workload = workload
        self._truth = truth
        self.figures = {}
        self.problems = []

    async def run(self, steps):
        workload = self._workload
        # It is alone in its queue and within that queue's share, so nothing may evict it.
        self._site.kube.create(manifest("v1", "Namespace", _RESIDENT))
        self._site.kube.create(manifest(VOLCANO, "Queue", _RESIDENT, spec={"weight": 2}))
        await self._start_for_good(_RESIDENT, 1, _RESIDENT)
        async with running(workload.keep_submitting()):
            await self._work("the old version")
            began = clock()
            for roles in steps:
                await asyncio.gather(*map(self._roll, roles))
            ended = clock()
            await self._work("the new version")
        await eventually(lambda: not workload.jobs, _PATIENCE_SECONDS)
        # It fits only if no room is still held for a pod or a decision of the old version.
        await self._start_for_good("last", len(self._truth.capacity) - 1)
        await workload.close()
        await self._judge(began, ended)

    async def _start_for_good(self, name, nodes, team="vision"):
        await self._workload.submit(name, nodes, 8, team)
        await eventually(lambda: self._workload.is_whole(name), _PATIENCE_SECONDS)

    async def _roll(self, role):
        for index in range(len(self._site.processes[role])):
            await self._site.replace(role, index)
            await self._work(f"a new {role}")

    async def _work(self, stage):
        """Each mix of versions must schedule."""
        print(time.strftime("%H:%M:%S"), "Working with", stage, flush=True)
        await asyncio.sleep(_SECONDS_PER_STAGE)
        since = clock()
        await eventually(lambda: self._truth.bound_since(since), _PATIENCE_SECONDS)

    async def _judge(self, began, ended):
        query, truth, now = self._site.query, self._truth, clock()
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not await query(f"SELECT 1 FROM clusters WHERE mark_ms > {now}"):
                await asyncio.sleep(0.5)
        history = History(truth, await query(_ROWS), gaps=[])
        self.problems += [*violations(history), *wrong_total(history)]
        self.problems += [f"set aside: {each}" for each in await query("SELECT * FROM dead_letters")]
        events = defaultdict(set)
        for each in await query("SELECT subject, type FROM scheduling_events"):
            events[each["subject"].rpartition("/")[2]].add(each["type"].rpartition(".")[2])
        self.problems += _missing_events(truth, events)
        if not self._workload.is_whole(_RESIDENT):
            self.problems.append("the gang that ran from the start was evicted")
        bindings = [at for at, _, step in truth.changes if step > 0 and began < at < ended]
        self.figures = figures(history) | {
            # A worker's successor does not know the decisions that were under way.
            "Gangs without a `bound` event": sum("bound" not in events[name] for name in truth.gangs),
            "Pods bound during the upgrade": len(bindings),
            "The longest time without a binding then, in ms": max(
                later - earlier for earlier, later in pairwise([began, *bindings, ended])
            ),
        }


def _missing_events(truth, events):
    for name, members in truth.gangs.items():
        expected = {"submitted", "admitted", "placed"}
        if not any(life.holds for life in members):
            expected.add("finished")
        yield from (f"no event {kind} of {name}" for kind in sorted(expected - events[name]))
