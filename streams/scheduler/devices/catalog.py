"""The cluster's pools, the nodes that they reach, and the extended resources that classes answer to."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from streams.kube.gpu import GpuCatalog
from streams.kube.quantity import whole_value
from streams.kube.readers import creation_time
from streams.kubetypes.devices import (
    DeviceClass,
    DeviceSelector,
    DeviceTaint,
    DeviceTaintRule,
    ResourceSlice,
    ResourceSliceSpec,
    TaintSelector,
)
from streams.model import ClusterInfo, NodeInfo
from streams.scheduler.devices.pools import Pool, PoolDevice, PoolKey
from streams.scheduler.devices.selectors import SelectorError, selector

CLASS, SLICE, CLAIM, TAINT_RULE = (
    f"{kind}.resource.k8s.io" for kind in ("DeviceClass", "ResourceSlice", "ResourceClaim", "DeviceTaintRule")
)
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


def expressions(selectors: Iterable[DeviceSelector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors if each.cel)


def advertises(node: NodeInfo, resource: str) -> bool:
    """Whether the node's own device plugin serves an extended resource."""
    status = node.node.status if node.node else None
    return status is not None and whole_value((status.allocatable or status.capacity).get(resource, 0)) > 0


class DeviceCatalog:
    def __init__(self, cluster: ClusterInfo, gpus: GpuCatalog) -> None:
        self._cluster = cluster
        self._gpus = gpus
        self.pools: dict[PoolKey, Pool] = {}
        self.class_of_resource: dict[str, str] = {}
        """By `extendedResourceName`."""
        self._slices: dict[PoolKey, dict[str, ResourceSliceSpec]] = {}
        self._pool_of_slice: dict[str, PoolKey] = {}
        self._stale: set[PoolKey] = set()
        self._classes_changed = False
        self._local: dict[str, set[PoolKey]] = {}
        self._spanning: set[PoolKey] = set()
        self._on_node: dict[str, list[Pool]] = {}

    def device_class(self, name: str) -> DeviceClass | None:
        found = self._cluster.objects[CLASS].get(("", name))
        return found if isinstance(found, DeviceClass) else None

    def class_for(self, resource: str) -> DeviceClass | None:
        implicit = resource.removeprefix(CLASS_RESOURCE) if resource.startswith(CLASS_RESOURCE) else ""
        return self.device_class(self.class_of_resource.get(resource, implicit))

    def note_slice(self, name: str) -> None:
        if before := self._pool_of_slice.pop(name, None):
            del self._slices[before][name]
            self._stale.add(before)
        if isinstance(found := self._cluster.objects[SLICE].get(("", name)), ResourceSlice):
            key = self._pool_of_slice[name] = (found.spec.driver, found.spec.pool.name)
            self._slices.setdefault(key, {})[name] = found.spec
            self._stale.add(key)

    def note_rules(self) -> None:
        self._stale.update(self._slices)

    def note_classes(self) -> None:
        self._classes_changed = True
        if self._cluster.objects[TAINT_RULE]:
            self.note_rules()

    def note_node(self, name: str) -> None:
        self._on_node.pop(name, None)

    def refresh(self) -> set[str] | None:
        """Read what has changed. Return the nodes that it concerns, or None if nothing has."""
        if not (self._stale or self._classes_changed):
            return None
        nodes: set[str] = set()
        if self._classes_changed:
            classes = [
                each for each in self._cluster.objects[CLASS].values() if isinstance(each, DeviceClass)
            ]
            # Of two classes with one resource the newer wins, and then the lower name.
            classes.sort(key=lambda each: (-creation_time(each.metadata), each.metadata.name), reverse=True)
            self.class_of_resource = {
                name: each.metadata.name for each in classes if (name := each.spec.extended_resource_name)
            }
            nodes.update(self._cluster.nodes)
        for key in self._stale:
            nodes.update(self.nodes_of(key))
            self._replace(key)
            nodes.update(self.nodes_of(key))
        self._stale, self._classes_changed = set(), False
        for name in nodes:
            self.note_node(name)
        return nodes

    def nodes_of(self, key: PoolKey) -> Iterable[str]:
        """Return the nodes that a pool may reach."""
        pool = self.pools.get(key)
        return () if pool is None else self._cluster.nodes if pool.spans_nodes else pool.node_names

    def on_node(self, node: NodeInfo) -> list[Pool]:
        pools = self._on_node.get(node.name)
        if pools is None:
            keys = sorted(self._spanning.union(self._local.get(node.name, ())))
            pools = self._on_node[node.name] = [p for key in keys if (p := self.pools[key]).reaches(node)]
        return pools

    def _replace(self, key: PoolKey) -> None:
        self._spanning.discard(key)
        for name in self.pools.pop(key).node_names if key in self.pools else ():
            self._local[name].discard(key)
            if not self._local[name]:
                del self._local[name]
        if not (slices := self._slices[key]):
            del self._slices[key]
            return
        specs = [slices[name] for name in sorted(slices)]
        pool = self.pools[key] = Pool(specs, self._gpus.slices.device, lambda o: list(self._ruled_taints(o)))
        if pool.spans_nodes:
            self._spanning.add(key)
        for name in pool.node_names:
            self._local.setdefault(name, set()).add(key)

    def _ruled_taints(self, device: PoolDevice) -> Iterator[DeviceTaint]:
        for rule in self._cluster.objects[TAINT_RULE].values():
            if isinstance(rule, DeviceTaintRule) and self._picks(rule.spec.device_selector, device):
                yield rule.spec.taint

    def _picks(self, wanted: TaintSelector | None, device: PoolDevice) -> bool:
        if wanted is None:
            return False
        names = zip(
            (wanted.driver, wanted.pool, wanted.device), (*device.pool, device.spec.name), strict=True
        )
        if any(named not in (None, actual) for named, actual in names):
            return False
        selectors = wanted.selectors
        if wanted.device_class_name:
            if (found := self.device_class(wanted.device_class_name)) is None:
                return False
            selectors = found.spec.selectors + selectors
        with suppress(SelectorError):
            return all(selector(each).selects(device.values) for each in expressions(selectors))
        return False
