"""The room that the nodes really have, whatever the scheduler has assumed."""

from collections import defaultdict
from collections.abc import Iterable

from streams.kube.gpu import GpuCatalog
from streams.model import ClusterInfo, NodeInfo, TaskInfo
from streams.model.task import PIPELINED
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.policy import Policy
from streams.scheduler.plugins.predicates import node_rule

_UNSEEN = (None, None)


class RealRoom(NodeTable):
    """The GPU nodes. It reads them when it is asked, so that an event costs nothing."""

    def __init__(self, cluster: ClusterInfo, gpus: GpuCatalog) -> None:
        super().__init__()
        self._cluster = cluster
        policy = Policy(cluster)
        # Other schedulers' pods may use the nodes outside our pool.
        policy.register([{"predicates": Hooks(node_rule=node_rule({}))}])
        self.fits = FitCache(cluster, self, policy, gpus, binding=False)
        self._seen: dict[str, tuple[object, int | None]] = {}
        """By name: a node's `allocatable`, and its count of changes if it was taken as it is."""

    def read(self, assumed: Iterable[TaskInfo]) -> None:
        """Catch up with the nodes, leaving out maintenance, pipelined pods and those that are only `assumed` bound."""
        unbound = defaultdict[str, list[TaskInfo]](list)
        for task in assumed:
            unbound[task.node_name].append(task)
        nodes, changed = self._cluster.nodes, []
        for name in [name for name in self._seen if name not in nodes]:
            self._drop(name)
        for name, node in nodes.items():
            size, changes = self._seen.get(name, _UNSEEN)
            touched = node.pipelined_tasks or node.under_maintenance or name in unbound
            # Any change to a node gives it a new `allocatable`.
            resized = size is not node.allocatable
            if not (resized or touched or changes != node.changes):
                continue
            if node.node and node.gpus.total:
                changed.append((_without(node, unbound[name]) if touched else node, resized))
                self._seen[name] = (node.allocatable, None if touched else node.changes)
            elif name in self._seen:
                self._drop(name)
        for real, resized in changed:
            if resized:
                self.node_changed(real)
            row = self.row_of[real.name]
            self.nodes[row], self._stale[row] = real, None
        self.sync()
        self.trim_logs()

    def _drop(self, name: str) -> None:
        del self._seen[name]
        self.node_changed(NodeInfo(name))


def _without(node: NodeInfo, unbound: list[TaskInfo]) -> NodeInfo:
    real = node.clone()
    real.under_maintenance = False
    for task in (*unbound, *(each for each in node.tasks.values() if each.status is PIPELINED)):
        real.remove_task(task)
    return real
