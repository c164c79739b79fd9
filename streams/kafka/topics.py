"""The names of topics and groups, and how each topic is created."""

from streams.settings.kafka import KafkaSettings
from streams.timestamps import DAY, HOUR, MINUTE

MODE_HEADER = "slotstream-mode"
"""The record header that carries the connector's mode, which the worker follows."""
CLOUD_EVENT_HEADERS = [("content-type", b"application/cloudevents+json")]
MAX_RECORD_BYTES = 16 * 1024 * 1024


class Topics:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        prefix = settings.prefix
        self.frames = f"{prefix}.cluster-events"
        self.events = f"{prefix}.scheduling-events"
        self.control = f"{prefix}.control"
        self.ledger = f"{prefix}.ledger"
        self.dead_letters = f"{prefix}.dead-letters"
        self.objects = f"{prefix}.objects"
        self.nodes = f"{prefix}.nodes"
        self.jobs = f"{prefix}.jobs"
        self.changelogs = (self.objects, self.nodes, self.jobs)
        self.stored = (self.ledger, self.events, self.dead_letters)
        """The topics that a sink stores."""
        self.worker_group = f"{prefix}.worker"

    def sink_group(self, warehouse_identity: str) -> str:
        """Name a warehouse's consumer group. Each has its own, so it gets every row, from the start."""
        return f"{self._settings.prefix}.sink.{warehouse_identity}"

    def webhook_group(self, name: str) -> str:
        return f"{self._settings.prefix}.webhook.{name}"

    def vital_config(self, topic: str) -> dict[str, str]:
        """Return the settings without which a topic would drop records that are still needed."""
        keys = ["cleanup.policy"]
        if topic == self.ledger and self._settings.ledger_retention.ms <= 0:
            keys += ["retention.ms", "retention.bytes"]
        return {key: value for key, value in self.configs()[topic].items() if key in keys}

    def configs(self, copies: int = 1) -> dict[str, dict[str, str]]:
        event_retention = self._settings.event_retention.ms
        # Short segments let compaction keep up, which is what keeps recovery quick.
        compacted = {
            "cleanup.policy": "compact",
            "segment.ms": 10 * MINUTE,
            "segment.bytes": 64 * 1024 * 1024,
            "min.cleanable.dirty.ratio": 0.3,
        }
        configs = {
            self.frames: _kept_for(self._settings.frame_retention.ms),
            self.events: _kept_for(event_retention),
            self.control: _kept_for(HOUR),
            self.ledger: _kept_for(self._settings.ledger_retention.ms),
            self.dead_letters: _kept_for(event_retention),
            self.objects: compacted | {"delete.retention.ms": HOUR},
            self.nodes: compacted | {"delete.retention.ms": DAY},
            self.jobs: compacted | {"delete.retention.ms": DAY},
        }
        # By a writer's own clock, Kafka would refuse records that seem early and delete those that seem old.
        common: dict[str, object] = {
            "max.message.bytes": MAX_RECORD_BYTES,
            "message.timestamp.type": "LogAppendTime",
        }
        if copies >= 3:
            common["min.insync.replicas"] = 2
        common |= self._settings.topic_config
        return {
            topic: {key: str(value) for key, value in (config | common).items() if value is not None}
            for topic, config in configs.items()
        }


def _kept_for(milliseconds: int) -> dict[str, object]:
    """Return a topic's retention settings. A time of 0 or less means for ever."""
    retention = milliseconds if milliseconds > 0 else -1
    return {"cleanup.policy": "delete", "retention.ms": retention, "retention.bytes": -1}
