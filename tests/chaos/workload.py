"""Gangs that behave as training jobs do: one makes progress only while all its members are there."""

import asyncio
import itertools
from contextlib import suppress

from streams.connector import ApiError, api_path
from streams.connector.client.clock import timestamp
from streams.connector.client.rest import STRATEGIC_PATCH
from tools.stack.devices import claim_template, claiming
from tools.stack.manifests import gang

_TEAMS = ("vision", "language", "speech")
# (pods, GPUs each)
_SHAPES = ((1, 1), (1, 4), (2, 1), (2, 4), (3, 2), (4, 1), (4, 2), (6, 1), (8, 1), (2, 8), (3, 8))
_SHARE_WITH_CLAIMS = 0.25
_JOBS_AT_ONCE = 20
_SECONDS_BETWEEN_JOBS = 0.3
_SECONDS_KEPT = 6
_POLL_SECONDS = 0.1


def claim_templates():
    counts = {gpus for _, gpus in _SHAPES}
    return [claim_template(f"gpus-{gpus}", gpus, team) for team in _TEAMS for gpus in counts]


class Workload:
    def __init__(self, client, truth, chance):
        self._client = client
        self._truth = truth
        self._chance = chance
        self._tasks = set()
        self.jobs = set()
        """The names of those that have yet to end."""

    async def keep_submitting(self):
        """A little more than the cluster holds, so that jobs wait and urgent ones preempt."""
        for number in itertools.count(1):
            while len(self.jobs) >= _JOBS_AT_ONCE:
                await asyncio.sleep(_POLL_SECONDS)
            chance, name = self._chance, f"job-{number}"
            priority = "urgent" if chance.random() < 0.15 else "batch"
            plan = (
                *chance.choice(_SHAPES),
                chance.choice(_TEAMS),
                priority,
                chance.random() < _SHARE_WITH_CLAIMS,
            )
            ending = chance.choice(("Succeeded", "Succeeded", "Failed", "cancelled", "forced"))
            self.jobs.add(name)
            self._tasks.add(asyncio.create_task(self._live(name, plan, chance.uniform(2, 12), ending)))
            await asyncio.sleep(_SECONDS_BETWEEN_JOBS)

    async def submit(self, name, size, gpus, team=_TEAMS[0], priority="urgent", claims=False):
        marks = {"slotstream/user": f"{team}-{size}", "slotstream/queue": team}
        # The last gang needs every node, whatever its model.
        marks["slotstream/mix-gpu-models"] = "true"
        pods = gang(name, size, marks, gpus=0 if claims else gpus, namespace=team, priorityClassName=priority)
        for pod in pods:
            if claims:
                claiming(pod, f"gpus-{gpus}", template=True)
            await self._client.request("POST", api_path("v1", "pods", team), pod)
        return [api_path("v1", "pods", team, pod["metadata"]["name"]) for pod in pods]

    def is_whole(self, name):
        members = self._truth.gangs.get(name)
        return bool(members) and sum(life.holds and not life.evicted for life in members) == members[0].size

    async def close(self):
        """Raises what any job met."""
        for task in self._tasks:
            task.cancel()
        for task in self._tasks:
            with suppress(asyncio.CancelledError):
                await task

    async def _live(self, name, plan, seconds, ending):
        """It never touches a gang that is short of members: completing or evicting that is slotstream's task."""
        paths = await self.submit(name, *plan)
        progress = 0
        while progress < seconds and not self._is_evicted(name):
            progress += _POLL_SECONDS * self.is_whole(name)
            await asyncio.sleep(_POLL_SECONDS)
        finishes = progress >= seconds and ending in ("Succeeded", "Failed")
        if finishes:
            ended = {"exitCode": int(ending == "Failed"), "finishedAt": timestamp()}
            status = {
                "phase": ending,
                "containerStatuses": [{"name": "main", "state": {"terminated": ended}}],
            }
            await self._write("PATCH", [f"{path}/status" for path in paths], {"status": status})
            self.jobs.remove(name)
            await asyncio.sleep(_SECONDS_KEPT)
        await self._write("DELETE", paths, {"gracePeriodSeconds": 0} if ending == "forced" else None)
        self.jobs.discard(name)

    def _is_evicted(self, name):
        members = self._truth.gangs.get(name, ())
        return any(life.deleted for life in members) and not any(life.holds for life in members)

    async def _write(self, method, paths, body):
        options = {"content_type": STRATEGIC_PATCH} if method == "PATCH" else {}
        for path in paths:
            try:
                await self._client.request(method, path, body, **options)
            except ApiError as error:
                if error.status != 404:
                    raise
