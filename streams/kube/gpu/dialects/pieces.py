"""Shared by the dialects whose resources come in whole units: whole cards, MIG and time slices."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from streams.kube.gpu.details import NodeDetails, Offer, UseDetails
from streams.kube.gpu.dialects import mig
from streams.kube.gpu.dialects.reconcile import Piece, Reconciliation
from streams.kube.gpu.dialects.whole import ALIBABA_GPU, NVIDIA_GPU, WholeCards
from streams.kube.gpu.labels import SHARED_SUFFIX
from streams.kube.gpu.reading import MAX_CARDS, NodeReader, container_amount
from streams.kubetypes.pod import Pod
from streams.model.gpus import CardDemand, GpuRequest, GpuUse, NodeGpus, Rate

Units = tuple[tuple[str, int], ...]


def read_node(node: NodeReader, model: str, whole: WholeCards, card_model: mig.CardModel) -> NodeGpus | None:
    offered, total = _read_pieces(node, whole, card_model)
    if not offered:
        return None
    unhealthy = sum(((each.capacity - each.allocatable) * each.gpus for each in offered), Fraction(0))
    if unhealthy > total or not any(piece.allocatable for piece in offered):
        unhealthy = total
    card = next((piece for piece in offered if piece.replicas == 1 and not piece.profile), None)
    cards = card.allocatable if card and card.capacity <= MAX_CARDS else 0
    shared = {piece.resource: piece.sharing for piece in offered if piece.sharing and piece.replicas > 1}
    sharing = "mps" if any(each.mps for each in shared.values()) else "time-slicing"
    dialect = "mig" if any(piece.profile for piece in offered) else sharing if shared else "whole"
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
        single_units=frozenset(resource for resource, each in shared.items() if each.single_units),
    )


def _read_pieces(node: NodeReader, whole: WholeCards, card: mig.CardModel) -> tuple[list[Piece], Fraction]:
    """Return the resources that the node offers, and the number of cards behind them."""
    names = [name for name in whole.units_per_card if node.capacity(name)]
    names += [n for n in node.resources if n not in names and card.resource_profile(n) and node.capacity(n)]
    if ALIBABA_GPU in names and NVIDIA_GPU in names:
        # Both of Alibaba's plugins may be running, and then advertise the same cards.
        names.remove(NVIDIA_GPU)
    nvidia = [n for n in names if n.removesuffix(SHARED_SUFFIX) == NVIDIA_GPU or card.resource_profile(n)]
    pieces: list[Piece] = []
    total = Fraction(0)
    if nvidia:
        pieces, total = Reconciliation(node, card, whole.units_per_card).read(nvidia)
    others = [
        Piece(name, node.capacity(name), node.allocatable(name), Fraction(whole.units_on(node, name)))
        for name in names
        if name not in nvidia
    ]
    return pieces + others, total + sum(piece.devices for piece in others)


def read_units(requests: Mapping[str, int], whole: WholeCards) -> Units:
    return tuple(
        (resource, -(-milli // 1000))
        for resource, milli in sorted(requests.items())
        if milli > 0 and (resource in whole.units_per_card or mig.UNKNOWN_CARD.resource_profile(resource))
    )


def read_request(pod: Pod, units: Units, whole: WholeCards) -> GpuRequest:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    nominal, dialect = Fraction(0), "whole"
    for resource, count in units:
        profile = mig.UNKNOWN_CARD.resource_profile(resource)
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
