"""The connector's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class ConnectorMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.frames = self._counter("frames", "Frames sent, heartbeats included.")
        self.objects = self._counter("objects", "Objects read, by what became of them.", "kind", "result")
        self.lists = self._counter("lists", "Complete lists.", "kind")
        self.watch_failures = self._counter("watch_failures", "Lists and watches that failed.", "kind")
        self.binds = self._counter("binds", "Pods placed, by what became of the binding.", "result")
        self.evictions = self._counter("evictions", "Victims, by what became of the eviction.", "result")
        self.reports = self._counter("reports", "Status updates and Events.", "kind", "result")
        self.waiting_reports = self._gauge("waiting_reports", "Status updates and Events not yet written.")
        self.term = self._gauge("term", "The term of this connector's frames; 0 while it stands by.")
        self.healthy = self._gauge("healthy_timestamp_seconds", "Up to when pod events are complete.")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"slotstream_connector_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"slotstream_connector_{name}", meaning, registry=self.registry)
