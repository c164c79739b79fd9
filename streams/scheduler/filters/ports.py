"""Two pods on a node cannot listen on one host port."""

from collections.abc import Sequence

from streams.kubetypes.pod import PodSpec
from streams.model import JobInfo, TaskInfo
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.filters.index.counts import Counts, add_up, effective
from streams.scheduler.framework.fit_cache import FitCache

_EVERY_ADDRESS = "0.0.0.0"
_CAUSE = "node(s) didn't have free ports for the requested pod ports"

HostPort = tuple[tuple[int, str], str]
"""Number and protocol, and address."""


def host_ports(spec: PodSpec) -> list[HostPort]:
    found = []
    for container in spec.containers + spec.init_containers if spec.init_containers else spec.containers:
        if container.ports and (container.restart_policy == "Always" or container in spec.containers):
            for port in container.ports:
                number = port.host_port or (port.container_port if spec.host_network else 0)
                if number > 0:
                    found.append(((number, port.protocol or "TCP"), port.host_ip or _EVERY_ADDRESS))
    return found


class HostPorts:
    def __init__(self, fits: FitCache) -> None:
        self._fits = fits
        self._listeners: dict[tuple[int, str], dict[str, Counts]] = {}

    def obstacle(self, task: TaskInfo) -> None:
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        wanted = host_ports(task.shape.spec)
        if not wanted:
            return ()
        cluster, table = self._fits.cluster, self._fits.table
        if self not in cluster.watchers:
            cluster.start_watching(self)
        rivals = [
            (counts, 1)
            for port, address in wanted
            for other, counts in self._listeners.get(port, {}).items()
            if address == other or _EVERY_ADDRESS in (address, other)
        ]
        return effective(table, [(_CAUSE, add_up(table, rivals, leaving=not future, coming=True) > 0)])

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        for port, address in host_ports(task.shape.spec) if task.node_name else ():
            by_address = self._listeners.setdefault(port, {})
            by_address.setdefault(address, Counts(self._fits.table)).change(task, 1)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        for port, address in host_ports(task.shape.spec) if task.node_name else ():
            by_address = self._listeners[port]
            by_address[address].change(task, -1)
            if not by_address[address]:
                del by_address[address]
            if not by_address:
                del self._listeners[port]
