"""Scheduling events and queue states made by hand."""

from itertools import count

from streams.messages import events
from streams.messages.records import QueueState, Waiter
from streams.timestamps import format_time
from tests.support.warehouse import allocation, at

_ids = count()


def on(time):
    """A time of day on 1 March 2026."""
    return at(f"2026-03-01T{time}")


def stamp(time):
    return format_time(on(time))


class Job:
    """One run of a job. Each method gives a message about it."""

    def __init__(self, name, submitted="09:00", cluster="test", user="alice", queue="default", **description):
        self.name, self.uid, self.time = name, f"{name}@{submitted}", submitted
        self.common = {"cluster": cluster, "mode": "bind", "job_uid": self.uid, "queue": queue, "user": user}
        self.description = {
            "kind": "Job",
            "workload": name,
            "min_members": 1,
            "pods": 1,
            "gpus": 4.0,
            "priority": 0,
            "submitted": stamp(submitted),
        } | description

    def event(self, kind, time, shape, /, **data):
        return kind(
            id=f"event-{next(_ids)}",
            source="slotstream/test",
            subject=f"ml/{self.name}",
            time=stamp(time),
            data=shape(**self.common | data),
        )

    def submitted(self):
        return self.event(events.Submitted, self.time, events.Description, **self.description)

    def updated(self, time, **changes):
        self.description |= changes
        return self.event(events.Updated, time, events.Description, **self.description)

    def started(self, time):
        self.description["started"] = stamp(time)
        return self.event(events.Started, time, events.Description, **self.description)

    def finished(self, time, outcome="succeeded"):
        ending = {"outcome": outcome, "finished": stamp(time), "gpu_hours": 0.0}
        return self.event(events.Finished, time, events.Ending, **self.description | ending)

    def placed(self, time):
        return self.event(events.Placed, time, events.Decision, placements=self._placements())

    def preempted(self, time):
        loss = {"victims": self._placements(), "beneficiary": "ml/urgent", "reason": "priority"}
        return self.event(events.Preempted, time, events.Eviction, **loss)

    def waiting(self, time, reason="InsufficientResources", **wait):
        wait = {"message": "no room", "nodes": {}, "expected_start": None} | wait
        return self.event(events.Waiting, time, events.Wait, reason=reason, **wait)

    def waiter(self, reason="InsufficientResources", **wait):
        empty = {
            "message": "no room",
            "nodes": {},
            "usable_nodes": 0,
            "shortfalls": [],
            "expected_start": None,
        }
        return Waiter(job_uid=self.uid, reason=reason, **empty | wait)

    def pod(self, start, end=None, gpus=4, index=0, **fields):
        owner = {"job": self.name, "job_uid": self.uid} | {
            key: self.common[key] for key in ("cluster", "user")
        }
        fields = {"pod": f"{self.name}-{index}"} | owner | fields
        return allocation(f"{self.uid}-{index}", on(start), end and on(end), gpus, **fields)

    def _placements(self):
        return [events.Placement(f"{self.name}-0", f"{self.uid}-0", "n1")]


def queue_state(name, time, line=(), cluster="test", **fields):
    fields = {"waiting_jobs": len(line)} | fields
    return QueueState(cluster=cluster, queue=name, time=on(time), line=list(line), **fields)


def pytorch(phase, workers=2):
    roles = [
        {"role": role, "replicas": replicas, "gpus": 4, "container": "pytorch"}
        for role, replicas in (("Master", 1), ("Worker", workers))
    ]
    return {"kind": "PyTorchJob", "phase": phase, "finished": phase == "Succeeded", "roles": roles}
