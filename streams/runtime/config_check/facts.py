"""What a cluster, or its history, has that a configuration can name."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from streams.connector import KubeClient
from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, api_path
from streams.engine import Engine
from streams.engine.handlers.job_spec import PRIORITY_CLASS
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS, Kind
from streams.kube.pruning import Pruner
from streams.kube.queues import QueueDefinitions
from streams.messages.frames import Frame, FrameEvent, Put
from streams.model import QueueInfo
from streams.reports.queues import list_queues
from streams.settings import Settings
from streams.settings.billing import BillingRules
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.queries.clusters import cluster_marks

_KINDS_READ = ("Namespace", "PriorityClass", "Queue", "ResourceSlice", "Node")
_PAGE = 500
_NODES = """
    SELECT pool, model, instance_type, capacity_type, gpus, object, end_ms IS NULL AS present
    FROM all_node_capacity WHERE cluster = {cluster:String} ORDER BY start_ms DESC, present DESC LIMIT 1 BY node
"""
_OWNERS = """
    SELECT DISTINCT namespace, user FROM all_allocations WHERE cluster = {cluster:String}
    UNION DISTINCT SELECT DISTINCT namespace, user FROM all_jobs WHERE cluster = {cluster:String}
"""


class NodeFacts(msgspec.Struct):
    pool: str
    model: str
    instance_type: str
    capacity_type: str
    gpus: float
    object: str
    present: bool = True
    """A node that has gone still shows that its names exist, but adds no capacity."""


@dataclass(frozen=True, slots=True)
class Facts:
    cluster: str
    source: str
    """Where they come from, as a message says it."""
    nodes: list[NodeFacts]
    queues: Mapping[str, QueueInfo]
    namespaces: Collection[str] | None
    users: Collection[str] | None
    """These two are None where the source cannot tell."""
    priority_classes: Collection[str] | None = None
    billing: BillingRules | None = None
    """The stored rules. These two are likewise None where the source cannot tell."""


async def read_cluster(client: KubeClient, cluster: str, settings: Settings) -> Facts:
    listed = {kind.name: await _list(client, kind) for kind in KINDS.values() if kind.kind in _KINDS_READ}
    return await asyncio.to_thread(_from_objects, listed, cluster, settings)


def read_history(warehouse: Warehouse, cluster: str | None, settings: Settings) -> Facts:
    stored = sorted(cluster_marks(warehouse))
    if cluster is None and len(stored) == 1:
        cluster = stored[0]
    if cluster is None or cluster not in stored:
        raise InvalidInputError(
            f"give --kubeconfig, or a stored --cluster: {', '.join(stored) or 'there is none'}"
        )
    rows = warehouse.query(_NODES, {"cluster": cluster})
    owners = warehouse.query(_OWNERS, {"cluster": cluster})
    # The history cannot tell a Queue object's amounts from an earlier configuration's, so only its name counts.
    queues = {each.queue: QueueInfo(each.queue) for each in list_queues(warehouse, cluster) if each.open}
    QueueDefinitions(settings.scheduling, queues)
    return Facts(
        cluster,
        "the history",
        msgspec.convert(rows, list[NodeFacts], strict=False),
        queues,
        {row["namespace"] for row in owners},
        {row["user"] for row in owners},
        billing=stored_rules(warehouse),
    )


async def _list(client: KubeClient, kind: Kind) -> list[Any]:
    """List a kind. One that is not served, or that observe mode can do without and may not read, has no items."""
    served, query = await discover(client, kind), {"limit": str(_PAGE)}
    items: list[Any] = []
    while served:
        try:
            page = await client.request("GET", api_path(served.api_version, kind.plural), query=query)
        except ApiError as error:
            if error.status != 403 or kind.kind == "Node":
                raise
            break
        items += page["items"] or ()
        query["continue"] = page["metadata"].get("continue", "")
        if not query["continue"]:
            break
    return items


def _from_objects(listed: Mapping[str, list[Any]], cluster: str, settings: Settings) -> Facts:
    """Read the objects with an engine, so that models, pools and queues come out as they do in `run`."""
    pruner, engine = Pruner(settings), Engine(cluster, settings)
    events: list[FrameEvent] = []
    for name, items in listed.items():
        for item in items:
            try:
                events.append(Put(name, msgspec.Raw(pruner.prune(KINDS[name], item))))
            except InvalidInputError:
                continue  # `run` ignores it too, and reports it as a dead letter.
    engine.apply(Frame(cluster=cluster, term=1, sequence=1, time=1, replay="observe", events=events))
    context = engine.state.context
    nodes = msgspec.convert(list(context.node_history.latest.values()), list[NodeFacts], from_attributes=True)
    namespaces = {name for _, name in context.cluster.objects["Namespace"]}
    classes = {name for _, name in context.cluster.objects[PRIORITY_CLASS]}
    return Facts(
        cluster, "the cluster", nodes, context.cluster.queues, namespaces or None, None, classes or None
    )
