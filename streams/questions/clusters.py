"""The stored clusters."""

from streams.messages.base import Message
from streams.questions.base import InCluster, Parameters, Question


class Cluster(Message):
    cluster: str
    known_until: str
    live: bool


class ClusterSummary(Message, kw_only=True):
    cluster: str
    uid: str
    live: bool
    source: str
    until: str
    pods: int
    gpu_hours: int | float
    shares_pods_with: list[str]


clusters = Question("clusters", "/api/v1/clusters", Parameters, list[Cluster])
summaries = Question("clusters", "/api/v1/clusters/summary", InCluster, list[ClusterSummary])
