"""Shared by the dialects whose resources come in whole units: whole cards, MIG and time slices."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from streams.kube.gpu.details import NodeDetails, Offer, UseDetails
from streams.kube.gpu.dialects import mig
from streams.kube.gpu.dialects.timeslicing import SHARED_SUFFIX, Sharing, read_sharing
from streams.kube.gpu.dialects.whole import ALIBABA_GPU, NVIDIA_GPU, WholeCards
from streams.kube.gpu.reading import MAX_CARDS, NodeReader, container_amount
from streams.kubetypes.pod import Pod
from streams.model.gpus import CardDemand, GpuRequest, GpuUse, NodeGpus, Rate

Units = tuple[tuple[str, int], ...]


class _Piece(NamedTuple):
    resource: str
    capacity: int
    allocatable: int
    replicas: int
    profile: mig.Profile | None
    sharing: Sharing | None

    @property
    def gpus(self) -> Fraction:
        return (self.profile.share if self.profile else Fraction(1)) / self.replicas


def read_node(node: NodeReader, model: str, whole: WholeCards) -> NodeGpus | None:
    pieces = _read_pieces(node, model, whole)
    offered = [piece for piece in pieces if piece.capacity]
    if not offered:
        return None
    total = _physical_gpus(node, model, offered)
    unhealthy = sum(((each.capacity - each.allocatable) * each.gpus for each in offered), Fraction(0))
    if not any(piece.allocatable for piece in offered):
        unhealthy = total
    card = next((piece for piece in offered if piece.replicas == 1 and not piece.profile), None)
    cards = card.allocatable if card and card.capacity <= MAX_CARDS else 0
    shared = [piece.sharing.dialect for piece in offered if piece.sharing]
    dialect = "mig" if any(piece.profile for piece in offered) else shared[0] if shared else "whole"
    memory = node.number("nvidia.com/gpu.memory")
    offers = {each.resource: Offer(each.capacity, each.allocatable, float(each.gpus)) for each in offered}
    return NodeGpus(
        dialect,
        model,
        total,
        unhealthy,
        cards,
        details=NodeDetails(dialect, offered[0].resource, offers, warnings=node.warnings).as_json(),
        rates=tuple(Rate(piece.resource, *piece.gpus.as_integer_ratio()) for piece in offered),
        card_resource=card.resource if card and card.capacity <= MAX_CARDS else "",
        card_memory=(Fraction(memory),) * cards if memory else (),
        single_units=frozenset(p.resource for p in offered if p.sharing and p.sharing.single_units),
    )


def _read_pieces(node: NodeReader, model: str, whole: WholeCards) -> list[_Piece]:
    present = set(node.resources)
    if node.capacity(ALIBABA_GPU):
        # Both of Alibaba's plugins may be running, and then advertise the same cards.
        present.discard(NVIDIA_GPU)
    single = mig.single_profile(node, model)
    profiles = {
        resource: single if resource.startswith(NVIDIA_GPU) else None
        for resource in whole.units_per_card
        if resource in present
    }
    profiles |= {name: found for name in node.resources if (found := mig.resource_profile(name, model))}
    pieces = []
    for resource, profile in profiles.items():
        sharing = read_sharing(node, resource) if resource.startswith("nvidia.com/") else None
        replicas = sharing.replicas if sharing else whole.units_on(node, resource)
        amounts = node.capacity(resource), node.allocatable(resource)
        pieces.append(_Piece(resource, *amounts, replicas, profile, sharing))
    return pieces


def _physical_gpus(node: NodeReader, model: str, pieces: list[_Piece]) -> Fraction:
    instances: dict[mig.Profile, Fraction] = {}
    total = Fraction(0)
    for piece in pieces:
        devices = Fraction(piece.capacity, piece.replicas)
        if piece.profile:
            instances[piece.profile] = instances.get(piece.profile, Fraction(0)) + devices
        else:
            total += devices
    if not instances:
        return total
    fewest = total + mig.cards_behind(instances, model)
    # Only the mixed strategy's label counts cards, and no card is without an instance.
    labelled = (
        node.number("nvidia.com/gpu.count") if node.labels.get("nvidia.com/mig.strategy") == "mixed" else 0
    )
    return Fraction(labelled) if fewest < labelled <= total + sum(instances.values()) else fewest


def read_units(requests: Mapping[str, int], whole: WholeCards) -> Units:
    return tuple(
        (resource, -(-milli // 1000))
        for resource, milli in sorted(requests.items())
        if milli > 0 and (resource in whole.units_per_card or mig.resource_profile(resource, ""))
    )


def read_request(pod: Pod, units: Units, whole: WholeCards) -> GpuRequest:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    nominal, dialect = Fraction(0), "whole"
    for resource, count in units:
        profile = mig.resource_profile(resource, "")
        nominal += count * (profile.share if profile else Fraction(1, whole.units_per_card[resource]))
        if profile or resource.endswith(SHARED_SUFFIX):
            dialect = "mig" if profile else "time-slicing"
    return GpuRequest(
        dialect,
        tuple((resource, str(count)) for resource, count in units),
        nominal,
        units=units,
        several_units=frozenset(
            resource for resource, _ in units if any(container_amount(c, resource) > 1 for c in containers)
        ),
    )


def demand(request: GpuRequest, node: NodeGpus) -> CardDemand | None:
    gpus = _physical(request.units, node.rates)
    if gpus is None or request.several_units & node.single_units:
        return None
    return CardDemand(gpus, dict(request.units).get(node.card_resource, 0))


@lru_cache(maxsize=4096)
def use(units: Units, dialect: str, rates: tuple[Rate, ...], card_resource: str) -> GpuUse | None:
    """Return what these units hold, or None if the node does not say what one of them is.

    It takes a node's fields and not the node, because they are quicker to hash for the cache.
    """
    gpus = _physical(units, rates)
    if gpus is None:
        return None
    cards = dict(units).get(card_resource, 0)
    return GpuUse(gpus, unindexed=Fraction(cards), details=UseDetails(dialect).as_json())


def _physical(units: Units, rates: tuple[Rate, ...]) -> Fraction | None:
    worth = {rate.resource: Fraction(rate.numerator, rate.denominator) for rate in rates}
    if any(resource not in worth for resource, _ in units):
        return None
    return sum((count * worth[resource] for resource, count in units), Fraction(0))
