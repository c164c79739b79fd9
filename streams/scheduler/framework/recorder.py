"""Collects the events and controls that the engine will hand out."""

from typing import Any

from streams.messages.base import Mode
from streams.messages.controls import Control
from streams.messages.events import Event, JobData, Maintenance, NodeMaintenance
from streams.model import ClusterInfo, JobInfo
from streams.timestamps import format_time


class EventRecorder:
    def __init__(self, name: str, mode: Mode, cluster: ClusterInfo) -> None:
        self.name = name
        self.mode = mode
        self.binding = mode == "bind"
        self.epoch = ""
        self.reports = True
        """False in a simulation that reads only decisions: it needs no lifecycle events, expiry or corrections."""
        self.events: list[Event] = []
        self.controls: list[Control] = []
        self._cluster = cluster
        self._source = f"/slotstream/{name}"
        self._numbered_at = self._number = 0

    def about(self, job: JobInfo) -> dict[str, Any]:
        """Return the fields that every event's data has."""
        return {
            "cluster": self.name,
            "mode": self.mode,
            "job_uid": job.run.uid,
            "queue": job.queue,
            "user": job.run.user,
        }

    def emit(self, kind: type[Any], job: JobInfo, data: JobData, key: str = "") -> str:
        """Publish an event and return its id. The same `key` for the same run gives the same id."""
        now = self._cluster.now
        if not key:
            self._number = self._number + 1 if now == self._numbered_at else 1
            self._numbered_at = now
            key = f"{kind.__name__.lower()}/{self.epoch or self.mode}/{now}.{self._number}"
        event_id = f"{self.name}/{job.run.uid}/{key}"
        subject = f"{job.run.namespace}/{job.run.name}"
        self.events.append(
            kind(id=event_id, source=self._source, subject=subject, time=format_time(now), data=data)
        )
        return event_id

    def emit_maintenance(self, node: str, key: str, **fields: Any) -> None:
        """Publish an event about a node. The same `key` for the same node gives the same id."""
        data = Maintenance(
            cluster=self.name, mode=self.mode, job_uid="", queue="", user="", node=node, **fields
        )
        subject, time = f"Node/{node}", format_time(self._cluster.now)
        self.events.append(
            NodeMaintenance(
                id=f"{self.name}/{subject}/{key}", source=self._source, subject=subject, time=time, data=data
            )
        )
