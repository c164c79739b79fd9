"""The supply side of Dynamic Resource Allocation: which physical card lies behind each device."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeVar

from streams.errors import InvalidInputError
from streams.kube.device_pools import current_slices, pool_warning
from streams.kube.gpu.details import Card, NodeDetails
from streams.kube.gpu.dialects import mig
from streams.kube.gpu.dialects.whole import NVIDIA_GPU
from streams.kube.gpu.labels import SLICE_COUNT, other_counts
from streams.kube.gpu.reading import MAX_CARDS, NodeReader
from streams.kube.quantity import parse_quantity
from streams.kubetypes.devices import Device, ResourceSlice, ResourceSliceSpec
from streams.model.gpus import NodeGpus, Rate

DIALECT = "dra"
Pool = tuple[str, str]
"""Driver and pool name."""

T = TypeVar("T")


class Supplied(NamedTuple):
    """A device, and the card of which it is the whole or a part."""

    node: str
    card: str
    share: Fraction
    memory: Fraction
    model: str
    healthy: bool
    capacity: Mapping[str, Fraction]
    warning: str


class Slices:
    def __init__(self, drivers: Iterable[str], mig_slices: Mapping[str, int]) -> None:
        self._mig_slices = mig_slices
        self.drivers = frozenset(drivers)
        self._pool_of: dict[str, Pool] = {}
        self._specs: dict[Pool, dict[str, ResourceSliceSpec]] = {}
        self._devices: dict[Pool, dict[str, Supplied]] = {}
        self._pools_on: dict[str, set[Pool]] = {}

    def observe(self, found: ResourceSlice, *, deleted: bool) -> tuple[set[str], set[Pool]]:
        """Note a slice's change, and return the nodes and pools that it affects."""
        name, spec = found.metadata.name, found.spec
        pools = set()
        if before := self._pool_of.pop(name, None):
            pools.add(before)
            del self._specs[before][name]
        if not deleted and spec.driver in self.drivers:
            pool = self._pool_of[name] = (spec.driver, spec.pool.name)
            pools.add(pool)
            self._specs.setdefault(pool, {})[name] = spec
        return {node for pool in pools for node in self._index(pool)}, pools

    def _index(self, pool: Pool) -> set[str]:
        before = {device.node for device in self._devices.pop(pool, {}).values()}
        for node in before:
            self._pools_on[node].discard(pool)
            if not self._pools_on[node]:
                del self._pools_on[node]
        if not self._specs[pool]:
            del self._specs[pool]
            return before - {""}
        devices = self._devices[pool] = _read_pool(list(self._specs[pool].values()), self._mig_slices)
        after = {device.node for device in devices.values()}
        for node in after:
            self._pools_on.setdefault(node, set()).add(pool)
        return (before | after) - {""}

    def device(self, pool: Pool, name: str) -> Supplied | None:
        return self._devices.get(pool, {}).get(name)

    def cards_on(self, node: str) -> dict[str, list[Supplied]]:
        """Each card's devices, in the order of the cards' indexes."""
        cards: dict[str, list[Supplied]] = {}
        for pool in sorted(self._pools_on.get(node, ())):
            for device in self._devices[pool].values():
                if device.node == node:
                    cards.setdefault(device.card, []).append(device)
        return cards

    def read_node(self, node: NodeReader, model: str) -> NodeGpus | None:
        cards = self.cards_on(node.name)
        if not cards:
            return None
        shown = [
            Card(card, any(d.healthy for d in devices), round(max(d.memory / d.share for d in devices)))
            for card, devices in cards.items()
        ]
        for device in (device for devices in cards.values() for device in devices if device.warning):
            node.warn(device.warning)
        for source, claimed in other_counts(node).items():
            if claimed != len(cards) and source != SLICE_COUNT:
                node.warn(f"{source} gives {claimed} cards, and the node is read as {len(cards)}")
        unhealthy = frozenset(index for index, card in enumerate(shown) if not card.healthy)
        details = NodeDetails(DIALECT, min(self._pools_on[node.name])[0], {}, shown, warnings=node.warnings)
        return NodeGpus(
            DIALECT,
            model or next(iter(cards.values()))[0].model,
            Fraction(len(cards)),
            Fraction(len(unhealthy)),
            min(len(cards), MAX_CARDS),
            unhealthy,
            details=details.as_json(),
            rates=(Rate(NVIDIA_GPU),),
            card_resource=NVIDIA_GPU,
            card_uuids=tuple(cards),
        )


def _read_pool(specs: list[ResourceSliceSpec], mig_slices: Mapping[str, int]) -> dict[str, Supplied]:
    current = current_slices(specs)
    found, skipped = [(spec, each) for spec in current for each in spec.devices], pool_warning(current)
    # So that `gpu-10` follows `gpu-9`.
    found.sort(key=lambda pair: [part.zfill(8) for part in pair[1].name.split("-")])
    # Devices that draw on one set of counters overlap, and so do those with one UUID.
    card_of_counters = {
        device.consumes_counters[0].counter_set: _attribute(device, "parentUUID")
        or _attribute(device, "uuid")
        for _, device in reversed(found)
        if device.consumes_counters
    }
    cards = {device.name: _card(spec, device, card_of_counters) for spec, device in found}
    # A card that is also offered for passthrough has another UUID there, and the same place on the bus.
    card_on_bus: dict[tuple[str, str], str] = {}
    for spec, device in sorted(found, key=lambda pair: _attribute(pair[1], "type") == "vfio"):
        if bus := _attribute(device, "pciBusID").lower():
            place = (device.node_name or spec.node_name, bus)
            cards[device.name] = card_on_bus.setdefault(place, cards[device.name])
    memory = {device.name: memory_in({k: c.value for k, c in device.capacity.items()}) for _, device in found}
    largest: dict[str, Fraction] = {}
    for name, card in cards.items():
        largest[card] = max(largest.get(card, Fraction(0)), memory[name])
    devices = {}
    for spec, device in found:
        card, size, model = cards[device.name], memory[device.name], _attribute(device, "productName")
        model = model.replace(" ", "-")
        card_model = mig.CardModel(model, mig_slices)
        profile = card_model.profile(_attribute(device, "profile"))
        warning = card_model.unknown_warning if profile and not card_model.knows(profile) else ""
        capacity = {name: amount(each.value) for name, each in device.capacity.items()}
        share = profile.share if profile else size / largest[card] if size else Fraction(1)
        healthy = all(taint.effect not in ("NoSchedule", "NoExecute") for taint in device.taints)
        node = device.node_name or spec.node_name
        devices[device.name] = Supplied(node, card, share, size, model, healthy, capacity, skipped or warning)
    return devices


def _card(spec: ResourceSliceSpec, device: Device, card_of_counters: Mapping[str, str]) -> str:
    if device.consumes_counters:
        counters = device.consumes_counters[0].counter_set
        return card_of_counters[counters] or f"{spec.pool.name}/{counters}"
    return _attribute(device, "parentUUID") or _attribute(device, "uuid") or f"{spec.pool.name}/{device.name}"


def _named(values: Mapping[str, T], name: str) -> T | None:
    """Look up a name, with or without the driver's domain before it."""
    return next((value for key, value in values.items() if key.rpartition("/")[2] == name), None)


def _attribute(device: Device, name: str) -> str:
    attribute = _named(device.attributes, name)
    return (attribute and attribute.string) or ""


def memory_in(capacities: Mapping[str, str | int | float]) -> Fraction:
    """Return the memory capacity in bytes, or 0 if it is missing or unreadable."""
    return amount(_named(capacities, "memory") or 0)


def amount(quantity: str | int | float) -> Fraction:
    """Return a capacity as a number, or 0 if it is unreadable."""
    try:
        return max(Fraction(0), parse_quantity(quantity))
    except InvalidInputError:
        return Fraction(0)
