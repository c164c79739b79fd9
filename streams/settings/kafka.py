"""How to reach Kafka and create its topics."""

from typing import Annotated, Literal

from msgspec import Meta

from streams.settings.section import Duration, DurationField, Section

_Prefix = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9._-]{1,150}$", description="up to 150 letters, digits, '.', '_' or '-'")
]


class KafkaTls(Section, frozen=True):
    ca_file: str | None = None
    """Trusted instead of the system's authorities."""
    cert_file: str | None = None
    key_file: str | None = None


class KafkaSasl(Section, frozen=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str = ""
    password_file: str | None = None
    """Without it, the password is SLOTSTREAM_KAFKA_PASSWORD. With OAUTHBEARER this is the token."""
    token_provider: Annotated[str, Meta(pattern=r"^[\w.]+:[\w.]+$", description="module:function")] | None = (
        None
    )
    """For OAUTHBEARER: `module:function`, called for a token at each new connection."""


class KafkaSettings(Section, frozen=True):
    prefix: _Prefix = "slotstream"
    """Starts the name of every topic and consumer group."""
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 4
    partitions_in_use: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    """After partitions were added: how many there were before, so that each cluster stays where it is."""
    replication_factor: Annotated[int, Meta(ge=1, le=100)] | None = None
    """Unset: 3, or as many as there are brokers."""
    frame_retention: DurationField = Duration("3d")
    event_retention: DurationField = Duration("30d")
    ledger_retention: DurationField = Duration("0s")
    topic_config: dict[str, str | int | float | None] = {}
    """Kafka's settings for every topic that is created. Null leaves one of ours out."""
    compression: Literal["none", "gzip", "lz4", "zstd"] = "none"
    session_timeout: DurationField = Duration("6s")
    """How long a dead worker or sink keeps its partitions."""
    tls: KafkaTls | None = None
    sasl: KafkaSasl | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if "cleanup.policy" in self.topic_config:
            raise ValueError("topicConfig cannot set cleanup.policy, which differs from topic to topic")
