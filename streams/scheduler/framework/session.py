"""What actions and plugins share. It lasts as long as the scheduler, not for one cycle."""

from typing import Any

from streams.kube.gpu import GpuCatalog
from streams.model import ClusterInfo, JobInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.cache.queue_tree import Amounts, QueueTree
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.timers import Timers
from streams.scheduler.registry import BUILT_IN, load_tiers
from streams.settings.scheduling import SchedulingSettings
from streams.timestamps import MINUTE

EVERYTHING = ""
"""The timer key that has every blocked job tried again."""


class Session:
    def __init__(
        self, cluster: ClusterInfo, settings: SchedulingSettings, gpus: GpuCatalog, outbox: EventRecorder
    ) -> None:
        self.cluster = cluster
        self.settings = settings
        self.gpus = gpus
        self.outbox = outbox
        self.binding = outbox.mode == "bind"
        self.columns = NodeTable()
        cluster.watchers.append(self.columns)
        self.timers = Timers()
        """Keyed by the job to look at again, or `EVERYTHING`."""
        self.changed: dict[str, JobInfo] = {}
        """Jobs to look at again in the next cycle."""
        self.version = 0
        """Rises with every lasting change to the cluster."""
        self._tree: QueueTree | None = None
        self._deserved: tuple[int, dict[str, Amounts]] = (-1, {})
        tiers = load_tiers(self)
        self._has_guests = any(name not in BUILT_IN for tier in tiers for name in tier)
        self.policy = Policy(tiers, cluster)
        self.fits = FitCache(self.columns, self.policy, gpus, binding=self.binding)

    @property
    def queues(self) -> QueueTree:
        if self._tree is None:
            self._tree = QueueTree(self.cluster)
        return self._tree

    def queues_changed(self) -> None:
        self._tree = None

    def queue_key(self, name: str) -> list[Any]:
        """The queue with the lower one has its turn first."""
        return [self.policy.queue_key(each) for each in self.queues.path(name)]

    def deserved(self) -> dict[str, Amounts]:
        """Call it before making tentative changes: the answer is kept until `version` rises."""
        if self._deserved[0] != self.version:
            self._deserved = (self.version, self.queues.deserved())
        return self._deserved[1]

    def try_all_again_later(self) -> None:
        """Shares drift, and other packages' plugins change their minds, without any event to say so."""
        if self.binding or self._has_guests:
            self.timers.set(EVERYTHING, self.cluster.now + MINUTE)

    def look_again(self, job: JobInfo) -> None:
        self.changed[job.key] = self.cluster.jobs.get(job.key, job)
