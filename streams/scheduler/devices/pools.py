"""A pool's devices, and which of them suit a request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from streams.errors import InvalidInputError
from streams.kube.device_pools import current_slices, pool_warning
from streams.kube.gpu.dialects.dra_slices import Supplied
from streams.kube.selectors import matches_node_selector, tolerates
from streams.kubetypes.devices import Counter, Device, DeviceCapacity, DeviceTaint, ResourceSliceSpec
from streams.kubetypes.meta import NodeSelector
from streams.kubetypes.node import Taint
from streams.kubetypes.pod import Toleration
from streams.model import NodeInfo
from streams.model.devices import Alternative
from streams.scheduler.devices import cel_values
from streams.scheduler.devices.counters import CounterLayout, counter_layout
from streams.scheduler.devices.selectors import DeviceValues, SelectorError, selector

PoolKey = tuple[str, str]
"""Driver and pool name."""
_MATCHES_KEPT = 128

billionths = lru_cache(maxsize=1024)(cel_values.billionths)


@dataclass(slots=True, eq=False)
class PoolDevice:
    """One device."""

    pool: PoolKey
    spec: Device
    values: DeviceValues
    node_name: str
    node_selector: NodeSelector | None
    everywhere: bool
    gpu: Supplied | None
    capacity: dict[str, int]
    size: float = 1
    """Its part of a card, or 1 for any other device."""
    taints: list[Taint] = field(default_factory=list)
    counters: list[tuple[str, CounterLayout, int]] = field(default_factory=list)
    """Each set that it draws on, with its index in the layout."""

    def reaches(self, node: NodeInfo) -> bool:
        if self.node_selector:
            return matches_node_selector(self.node_selector, node.name, node.labels)
        return self.everywhere or self.node_name == node.name


class Match(NamedTuple):
    """A device that suits a request."""

    device: PoolDevice
    consumed: dict[str, int]
    """Of each capacity, if the device can be shared."""
    tainted: bool
    gpus: Fraction


class Pool:
    """It is replaced whenever one of its slices changes."""

    def __init__(
        self,
        specs: Sequence[ResourceSliceSpec],
        gpu_of: Callable[[PoolKey, str], Supplied | None],
        ruled_taints: Callable[[PoolDevice], list[DeviceTaint]],
    ) -> None:
        current = current_slices(specs)
        self.key = (current[0].driver, current[0].pool.name)
        self.devices: dict[str, PoolDevice] = {}
        self._matches: dict[bytes, list[Match] | str] = {}
        places: list[ResourceSliceSpec | Device] = [*current, *(d for spec in current for d in spec.devices)]
        self.node_names = {each.node_name for each in places} - {""}
        self.spans_nodes = any(each.node_selector or each.all_nodes for each in places)
        self._places = places if self.spans_nodes else []
        self.warning = pool_warning(current)
        try:
            if not self.warning:
                self._read(current, gpu_of, ruled_taints)
        except InvalidInputError as error:
            self.devices, self.warning = {}, pool_warning(current, str(error))

    def reaches(self, node: NodeInfo) -> bool:
        return node.name in self.node_names or any(
            each.all_nodes
            or (each.node_selector and matches_node_selector(each.node_selector, node.name, node.labels))
            for each in self._places
        )

    def matches(self, wanted: Alternative) -> list[Match]:
        """Raises SelectorError if a selector fails on any device."""
        found = self._matches.get(wanted.match_key)
        if found is None:
            if len(self._matches) >= _MATCHES_KEPT:
                self._matches.clear()
            try:
                devices = list(self.devices.values())
                for each in map(selector, wanted.selectors):
                    devices = [device for device in devices if each.selects(device.values)]
                found = [match for device in devices if (match := _match(device, wanted))]
            except (SelectorError, InvalidInputError) as error:
                found = str(error)
            self._matches[wanted.match_key] = found
        if isinstance(found, str):
            raise SelectorError(found)
        return found

    def _read(
        self,
        specs: Sequence[ResourceSliceSpec],
        gpu_of: Callable[[PoolKey, str], Supplied | None],
        ruled_taints: Callable[[PoolDevice], list[DeviceTaint]],
    ) -> None:
        users: dict[str, list[tuple[PoolDevice, Mapping[str, Counter]]]] = {}
        for spec in specs:
            for listed in spec.devices:
                gpu = gpu_of(self.key, listed.name)
                device = self.devices[listed.name] = PoolDevice(
                    self.key,
                    listed,
                    DeviceValues(spec.driver, listed),
                    listed.node_name or spec.node_name,
                    listed.node_selector or spec.node_selector,
                    listed.all_nodes or spec.all_nodes,
                    gpu,
                    {name: billionths(each.value) for name, each in listed.capacity.items()},
                    float(gpu.share) if gpu else 1,
                )
                device.taints = [
                    Taint(each.key, each.value, each.effect)
                    for each in (*listed.taints, *ruled_taints(device))
                    if each.effect in ("NoSchedule", "NoExecute")
                ]
                for use in listed.consumes_counters:
                    users.setdefault(use.counter_set, []).append((device, use.counters))
        for each in (each for spec in specs for each in spec.shared_counters if each.name in users):
            names = sorted(each.counters)
            demands = tuple(_amounts(counters, names) for _, counters in users[each.name])
            layout = counter_layout(_amounts(each.counters, names), demands)
            for index, (device, _) in enumerate(users[each.name]):
                device.counters.append((each.name, layout, index))


def _amounts(counters: Mapping[str, Counter], names: Sequence[str]) -> tuple[int, ...]:
    return tuple(billionths(counters[name].value) if name in counters else 0 for name in names)


def _match(device: PoolDevice, wanted: Alternative) -> Match | None:
    if any(device.capacity.get(name, -1) < amount for name, amount in wanted.capacity.items()):
        return None
    consumed: dict[str, int] = {}
    gpus = device.gpu.share if device.gpu and not wanted.admin_access else Fraction(0)
    if device.values.shareable:
        for name, capacity in device.spec.capacity.items():
            amount = _rounded(wanted.capacity.get(name), capacity)
            if amount is None or amount > device.capacity[name]:
                return None
            consumed[name] = amount
        gpus *= _part(device, consumed)
    tainted = False
    if device.taints:
        tolerations = [Toleration(t.key, t.operator, t.value, t.effect) for t in wanted.tolerations]
        tainted = not all(tolerates(tolerations, taint) for taint in device.taints)
    return Match(device, consumed, tainted, gpus)


def _part(device: PoolDevice, consumed: Mapping[str, int]) -> Fraction:
    """The part of a shared device that is billed: of its memory, or else of any other capacity."""
    parts = {name: Fraction(amount, device.capacity[name]) for name, amount in consumed.items() if amount > 0}
    of_memory = (part for name, part in parts.items() if name.rpartition("/")[2] == "memory")
    return next(of_memory, max(parts.values(), default=Fraction(0)))


def _rounded(asked: int | None, capacity: DeviceCapacity) -> int | None:
    """Return what a request consumes under the capacity's policy, or None if the policy refuses it."""
    policy = capacity.request_policy
    if asked is None:
        return billionths(capacity.value if policy is None or policy.default is None else policy.default)
    if policy and policy.valid_values:
        return min((each for each in map(billionths, policy.valid_values) if each >= asked), default=None)
    if policy and (valid := policy.valid_range):
        least, step = billionths(valid.min), billionths(valid.step or 0)
        asked = max(asked, least)
        asked += (least - asked) % step if step > 0 else 0
        return asked if valid.max is None or asked <= billionths(valid.max) else None
    return asked
