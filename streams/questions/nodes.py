"""Nodes and the pods that hold their GPUs, now or at any past time."""

from typing import Annotated, Any

from msgspec import Meta

from streams.answers.node_map import NodeMap
from streams.messages.base import Message
from streams.questions.base import AtMoment, InCluster, Question
from streams.topnode.building import NodeRecords


class NamedNodes(AtMoment, kw_only=True):
    name: Annotated[list[str], Meta(description="May be repeated")] = []


class NodeParameters(NamedNodes, kw_only=True):
    mode: Annotated[str, Meta(description="exclusive, share, topology or none")] | None = None


class MapParameters(AtMoment, kw_only=True):
    pool: str | None = None
    q: Annotated[str, Meta(description="A part of a node's name, or of a job or user on it")] = ""
    troubled: Annotated[bool, Meta(description="Only the nodes that need attention")] = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0, le=1000)] = 100


class IdleParameters(InCluster, kw_only=True):
    duration: Annotated[str, Meta(description="Idle for at least this long, such as 90m")] = "1h"


class IdlePods(Message):
    rows: list[dict[str, Any]]
    """As `top idle -o json` prints them."""
    sampled: bool
    """Whether any utilization has been sampled."""


nodes = Question("nodes", "/api/v1/nodes", NodeParameters, dict[str, list[dict[str, Any]]])
records = Question("nodes", "/api/v1/nodes/records", NamedNodes, NodeRecords)
node_map = Question("nodes", "/api/v1/nodes/map", MapParameters, NodeMap)
idle = Question("nodes", "/api/v1/idle", IdleParameters, IdlePods)
