"""What really happened, from a watch on an API server that is never disturbed. It uses none of slotstream."""

import json
import ssl
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import aiohttp

GPU = "nvidia.com/gpu"


def clock():
    return time.time_ns() // 10**6


@dataclass
class Life:
    """Of one pod. Times are in milliseconds."""

    name: str
    gang: str
    size: int
    user: str
    queue: str
    gpus: int
    claims: bool
    node: str = ""
    bound: int | None = None
    finished: int | None = None
    """These two are the pod's own, in whole seconds."""
    evicted: bool = False
    deleted: int | None = None

    @property
    def holds(self):
        return bool(self.node) and self.finished is None and self.deleted is None


@dataclass
class Truth:
    capacity: dict[str, int]
    lives: dict[str, Life] = field(default_factory=dict)
    """By UID."""
    gangs: dict[str, list[Life]] = field(default_factory=lambda: defaultdict(list))
    changes: list[tuple[int, str, int]] = field(default_factory=list)
    """In the order of etcd's revisions: the time, a UID, and 1 if it takes its node or -1 if it leaves."""

    def note(self, change, pod):
        uid = pod["metadata"]["uid"]
        if uid not in self.lives:
            life = self.lives[uid] = _new_life(pod)
            self.gangs[life.gang].append(life)
        life = self.lives[uid]
        held = life.holds
        life.node = pod["spec"].get("nodeName", "")
        for condition in pod["status"].get("conditions", ()):
            if (condition["type"], condition["status"]) == ("PodScheduled", "True"):
                life.bound = _instant(condition["lastTransitionTime"])
            life.evicted |= condition["type"] == "DisruptionTarget" and "deletionTimestamp" in pod["metadata"]
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            life.finished = _instant(_end_of(pod["status"]))
        if change == "DELETED":
            life.deleted = clock()
        if life.holds != held:
            self.changes.append((clock(), uid, 1 if life.holds else -1))

    def bound_since(self, moment):
        return any(at > moment and step > 0 for at, _, step in self.changes[-500:])


async def witness(kube, truth, version, path="/api/v1/pods"):
    """Note every change to every object at that path after that resource version, until cancelled."""
    token = json.loads(kube.kubeconfig.read_text())["users"][0]["user"]["token"]
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=kube.certificate)),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:
        while True:
            async with session.get(f"{kube.url}{path}?watch=true&resourceVersion={version}") as answer:
                async for line in answer.content:
                    event = json.loads(line)
                    assert event["type"] != "ERROR", f"the witness has missed something: {event}"
                    truth.note(event["type"], event["object"])
                    version = event["object"]["metadata"]["resourceVersion"]


def _new_life(pod):
    name, marks = pod["metadata"]["name"], pod["metadata"].get("annotations", {})
    # A claim template's name ends in its count.
    claimed = [
        each["resourceClaimTemplateName"].rpartition("-")[2] for each in pod["spec"].get("resourceClaims", ())
    ]
    return Life(
        name,
        marks.get("slotstream/gang", name),
        int(marks.get("slotstream/gang-size", 1)),
        marks.get("slotstream/user", ""),
        marks.get("slotstream/queue", ""),
        int(claimed[0] if claimed else pod["spec"]["containers"][0]["resources"]["limits"][GPU]),
        bool(claimed),
    )


def _end_of(status):
    """A pod that was deleted before its container started has no finishing time, and ends with its sandbox."""
    changed = {each["type"]: each["lastTransitionTime"] for each in status.get("conditions", ())}
    ended = status["containerStatuses"][0]["state"]["terminated"]
    return ended["finishedAt"] or changed["PodReadyToStartContainers"]


def _instant(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)
