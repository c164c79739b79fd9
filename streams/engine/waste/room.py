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


class RealRoom(NodeTable):
    """The GPU nodes. It reads them when it is asked, so that an event costs nothing."""

    def __init__(self, cluster: ClusterInfo, gpus: GpuCatalog) -> None:
        super().__init__()
        self._cluster = cluster
        policy = Policy(cluster)
        # Other schedulers' pods may use the nodes outside our pool.
        policy.register([{"predicates": Hooks(node_rule=node_rule({}))}])
        self.fits = FitCache(cluster, self, policy, gpus, binding=False)
        self._seen: dict[str, tuple[object, object]] = {}

    def read(self, assumed: Iterable[TaskInfo]) -> None:
        """Catch up with the nodes, leaving out maintenance, pipelined pods and those that are only `assumed` bound."""
        unbound = defaultdict[str, list[TaskInfo]](list)
        for task in assumed:
            unbound[task.node_name].append(task)
        nodes = {name: node for name, node in self._cluster.nodes.items() if node.node and node.gpus.total}
        for name in [name for name in self._seen if name not in nodes]:
            del self._seen[name]
            self.node_changed(NodeInfo(name))
        for name, node in nodes.items():
            touched = node.pipelined_tasks or node.under_maintenance or name in unbound
            real = _without(node, unbound[name]) if touched else node
            load = real.load_key()
            size, last_load = self._seen.get(name, (None, None))
            # Any change to a node gives it a new `allocatable`.
            if size is not node.allocatable:
                self.node_changed(real)
            elif load != last_load:
                self._stale[self.row_of[name]] = None
            self.nodes[self.row_of[name]] = real
            self._seen[name] = (node.allocatable, load)
        self.pop_gained_rows()


def _without(node: NodeInfo, unbound: list[TaskInfo]) -> NodeInfo:
    real = node.clone()
    real.under_maintenance = False
    for task in (*unbound, *(each for each in node.tasks.values() if each.status is PIPELINED)):
        real.remove_task(task)
    return real
