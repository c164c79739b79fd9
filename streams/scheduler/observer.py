"""The queues' entitlement in observe mode, where no scheduler runs."""

from streams.kube.gpu import GpuCatalog
from streams.model import ClusterInfo, NodeInfo, QueueInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.policy import Policy
from streams.scheduler.plugins.predicates import node_rule


class Observer:
    """It reads the nodes when it is asked, so that an event costs next to nothing."""

    def __init__(self, cluster: ClusterInfo, gpus: GpuCatalog) -> None:
        self._cluster = cluster
        self._table = NodeTable()
        policy = Policy(cluster)
        policy.register([{"predicates": Hooks(node_rule=node_rule(cluster.node_selector))}])
        fits = FitCache(cluster, self._table, policy, gpus, binding=False)
        self._entitlement = Entitlement(cluster, self._table, fits.large_enough, fits.demand, reclaims=True)
        self._allocatable: dict[str, object] = {}
        self._queues: dict[str, QueueInfo] = {}

    def entitlement(self) -> Entitlement:
        nodes = self._cluster.nodes
        for name in self._allocatable.keys() - nodes.keys():
            del self._allocatable[name]
            self._table.node_changed(NodeInfo(name))
        for name, node in nodes.items():
            # Any change to a node gives it a new `allocatable`.
            if self._allocatable.get(name) is not node.allocatable:
                self._allocatable[name] = node.allocatable
                self._table.node_changed(node)
        self._table.node_log.trim()
        if self._queues != self._cluster.queues:
            self._queues = dict(self._cluster.queues)
            self._entitlement.queues_changed()
        return self._entitlement
