"""Where GPU metrics come from."""

from urllib.parse import urlsplit

from streams.settings.section import Duration, DurationField, Section
from streams.timestamps import HOUR, SECOND


class PrometheusSettings(Section, frozen=True):
    url: str | None = None
    """The variables SLOTSTREAM_PROMETHEUS and PROMETHEUS_ADDRESS are read if it is not set."""
    token_file: str | None = None
    """Holds a bearer token, unless SLOTSTREAM_PROMETHEUS_TOKEN or PROMETHEUS_TOKEN does."""
    ca_file: str | None = None
    timeout: DurationField = Duration("10s")
    cluster_label: str | None = None
    """Where one Prometheus covers several clusters: the label whose value is the cluster's name."""
    node_labels: tuple[str, ...] = ("node_name", "Hostname", "hostname", "kubernetes_node", "node")
    """The labels that name a series' node; the first one present counts."""
    sample_every: DurationField = Duration("5m")
    """How often `run` stores the utilization of each allocation; `0` turns that off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url is not None:
            check_url(self.url)
        every = self.sample_every.ms
        if (every and not SECOND <= every <= HOUR) or not self.timeout.ms:
            raise ValueError("sampleEvery must be 0 or from 1s to 1h, and timeout above 0")


def check_url(url: str) -> None:
    """Raise ValueError for an unusable URL. The message leaves out the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the Prometheus URL must be like http://prometheus:9090, with no password or query")
