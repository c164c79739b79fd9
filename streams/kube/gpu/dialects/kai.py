"""KAI's fractions, which are asked for in annotations and work on any node of whole cards."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB, UseDetails
from streams.kube.gpu.dialects import portions
from streams.kube.gpu.dialects.portions import Taken
from streams.kube.gpu.reading import DEVICES_ANNOTATION, MAX_CARDS, read_indexes, whole_number
from streams.kube.quantity import parse_quantity
from streams.kubetypes.pod import Pod
from streams.model.gpus import CardDemand, GpuRequest, GpuUse, NodeGpus, Portion

DIALECT = "kai"
FRACTION, MEMORY, CARDS = ANNOTATIONS = ("gpu-fraction", "gpu-memory", "gpu-fraction-num-devices")
_GROUP_LABEL = "runai-gpu-group"
_DISCOVERED = ("whole", "mig")


def read_request(annotations: Mapping[str, str]) -> GpuRequest | None:
    if FRACTION not in annotations and MEMORY not in annotations:
        return None
    raw = tuple((key, annotations[key][:64]) for key in ANNOTATIONS if key in annotations)
    try:
        asked = (_read_portion(dict(raw)),)
    except InvalidInputError as error:
        return GpuRequest(DIALECT, raw, bindable=False, problem=str(error))
    return GpuRequest(DIALECT, raw, portions.nominal(asked), bindable=False, portions=asked)


def _read_portion(annotations: Mapping[str, str]) -> Portion:
    cards = _positive(annotations, CARDS, MAX_CARDS) if CARDS in annotations else 1
    if FRACTION not in annotations:
        return Portion(cards, memory=_positive(annotations, MEMORY, 2**30))
    try:
        share = parse_quantity(annotations[FRACTION].strip())
    except InvalidInputError:
        share = Fraction(0)
    if not 0 < share <= 1:
        raise InvalidInputError(f"{FRACTION}: {annotations[FRACTION][:40]!r} is not above 0 and at most 1")
    return Portion(cards, share=share)


def _positive(annotations: Mapping[str, str], key: str, most: int) -> int:
    try:
        number = whole_number(annotations[key])
    except InvalidInputError:
        number = 0
    if not 0 < number <= most:
        raise InvalidInputError(f"{key}: {annotations[key][:40]!r} is not a whole number from 1 to {most}")
    return number


def _card_mebibytes(node: NodeGpus | None) -> int:
    """Return a card's memory by GPU Feature Discovery's label, or 0 if it is unknown."""
    return node.card_memory[0].numerator if node and node.card_memory and node.dialect in _DISCOVERED else 0


def _size(asked: Portion, card_mebibytes: int) -> list[Taken] | None:
    taken = portions.size([asked], Fraction(card_mebibytes))
    if taken and asked.memory:
        return [Taken(Fraction(math.ceil(each.share * 100), 100)) for each in taken]
    return taken


def demand(request: GpuRequest, node: NodeGpus) -> CardDemand | None:
    return portions.demand(_size(request.portions[0], _card_mebibytes(node)), node)


def use(pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
    metadata = pod.metadata
    devices, group = metadata.annotations.get(DEVICES_ANNOTATION, ""), metadata.labels.get(_GROUP_LABEL, "")
    return _use(
        request.raw, devices, group, node.cards if node and node.total else None, _card_mebibytes(node)
    )


@lru_cache(maxsize=4096)
def _use(
    raw: tuple[tuple[str, str], ...], devices: str, group: str, cards: int | None, mebibytes: int
) -> GpuUse:
    """Compute what a fraction holds. Cached, because most pods of a trace may have one."""
    details = UseDetails(DIALECT, group=group)
    try:
        taken = _size(_read_portion(dict(raw)), mebibytes)
    except InvalidInputError as error:
        details.warnings.append(str(error))
        return GpuUse(provisional=True, details=details.as_json())
    if taken is None:
        return portions.unsized(details)
    capped = [Taken(min(each.share, Fraction(1))) for each in taken]
    if cards is None:
        return portions.use({}, capped, details, provisional=True)
    indexes = read_indexes({DEVICES_ANNOTATION: devices}, DEVICES_ANNOTATION, cards, details.warnings)
    return portions.use(*portions.locate(capped, indexes), details, [Fraction(mebibytes * MIB)] * cards)


def reservation(pod: Pod) -> GpuUse:
    """Return the use of a reservation pod, which is nothing.

    Its `nvidia.com/gpu` only keeps whole-card pods off a shared card. The fractions on the card are billed.
    """
    group = pod.metadata.labels.get(_GROUP_LABEL, "")
    return GpuUse(details=UseDetails(DIALECT, group=group, reservation=True).as_json(), group=group)
