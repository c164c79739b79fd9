"""Who holds each card of a node."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streams.gpu_metrics import GpuMetric
from streams.kube.gpu.details import Card, NodeDetails
from streams.kube.gpu.reading import MAX_CARDS
from streams.topnode.text import tidy
from streams.warehouse.queries.nodes import StoredPod

_ROUNDING = 1e-9


class Holder(NamedTuple):
    pod: StoredPod
    share: float
    exact: bool
    """False where the cluster does not record the card, and the pod is shown on one that has room."""


@dataclass(slots=True)
class Device:
    id: str
    card: Card
    holders: list[Holder] = field(default_factory=list)

    @property
    def allocated(self) -> float:
        return tidy(sum(holder.share for holder in self.holders))


def known_cards(pod: StoredPod, metrics: Sequence[GpuMetric]) -> dict[str, float]:
    """The pod's share of each card that its annotations, or else the metrics, say it is on."""
    if pod.use.cards:
        return {index: held.share for index, held in pod.use.cards.items()}
    named = [metric.id for metric in metrics if pod.full_name in metric.pod_names]
    return {index: pod.gpus * named.count(index) / len(named) for index in named}


def lay_out(
    inventory: NodeDetails,
    total: float,
    unhealthy: float,
    pods: Sequence[StoredPod],
    metrics: Sequence[GpuMetric],
) -> list[Device]:
    """Assign pods to cards: to the recorded card where there is one, else to a card with room."""
    count = min(math.ceil(total), MAX_CARDS)
    # Where the node only says how many cards failed, the last ones stand for them.
    cards = inventory.cards or [Card(healthy=index < count - int(unhealthy)) for index in range(count)]
    devices = {str(index): Device(str(index), card) for index, card in enumerate(cards)}
    unplaced = []
    for pod in pods:
        known = {index: share for index, share in known_cards(pod, metrics).items() if index in devices}
        for index, share in known.items():
            devices[index].holders.append(Holder(pod, share, exact=True))
        unplaced += [(part, pod) for part in _parts(pod, pod.gpus - sum(known.values()), inventory)]
    in_order = list(devices.values())
    if in_order:
        _fit(unplaced, in_order)
    return in_order


def _fit(parts: list[tuple[float, StoredPod]], devices: list[Device]) -> None:
    """Place each part on the first card that has room, the largest part first."""
    room = [1 - device.allocated for device in devices]
    for share, pod in sorted(parts, key=lambda part: -part[0]):
        emptiest = room.index(max(room))
        index = next((index for index, left in enumerate(room) if left >= share - _ROUNDING), emptiest)
        room[index] -= share
        holders = devices[index].holders
        if holders and holders[-1].pod is pod:
            share += holders.pop().share
        holders.append(Holder(pod, share, exact=len(devices) == 1))


def _parts(pod: StoredPod, gpus: float, inventory: NodeDetails) -> Iterator[float]:
    """Split a pod's GPUs into parts that each fit on one card."""
    if gpus <= _ROUNDING:
        return
    sizes = [inventory.offers[name].gpus for name in pod.gpu_request if name in inventory.offers]
    pieces = min(math.ceil(gpus / (min(sizes, default=1) or 1) - _ROUNDING), MAX_CARDS)
    yield from [gpus / pieces] * pieces
