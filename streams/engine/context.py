"""The state and services that the handlers of one engine share."""

from streams.engine.store import ObjectStore, Stamp
from streams.kube.gpu import GpuCatalog
from streams.kubetypes.meta import Metadata
from streams.ledger.attribution import Attribution
from streams.ledger.nodes import NodeHistory
from streams.messages.base import Mode
from streams.messages.records import Record
from streams.model import ClusterInfo
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.scheduler import Scheduler
from streams.settings import Settings
from streams.settings.billing import BillingRules


class Context:
    def __init__(self, name: str, settings: Settings, mode: Mode, store: ObjectStore) -> None:
        self.settings = settings
        self.store = store
        self.stamp: Stamp = (0, 0, 0)
        """The stream position of the event being applied."""
        self.cluster = ClusterInfo(settings.scheduling.node_selector)
        self.cluster.now = store.cursor.time
        self.cluster.unavailable = store.cursor.unavailable
        self.gpus = GpuCatalog(settings.gpus)
        self.records: list[Record] = []
        self.recorder = EventRecorder(name, mode, self.cluster)
        self.attribution = Attribution(settings.accounting, self.cluster)
        self.node_history = NodeHistory(name, settings.accounting, self.gpus, self.records)
        self.scheduler = (
            None
            if mode == "observe"
            else Scheduler(
                self.cluster,
                settings.scheduling,
                self.gpus,
                self.recorder,
                settings.billing.over(BillingRules()),
            )
        )
        self._namespaces = self.cluster.objects["Namespace"]

    def namespace(self, name: str) -> Metadata | None:
        found = self._namespaces.get(("", name))
        return found.metadata if found else None

    def user_of(self, subject: Metadata) -> str:
        return self.attribution.user(subject, self.namespace(subject.namespace))
