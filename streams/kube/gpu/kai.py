"""KAI's fractions, which are asked for in annotations and work on any node of whole cards."""

import math
from collections.abc import Mapping
from fractions import Fraction

from streams.errors import InvalidInputError
from streams.kube.gpu import portions
from streams.kube.gpu.details import MIB, UseDetails
from streams.kube.gpu.portions import Taken
from streams.kube.gpu.reading import DEVICES_ANNOTATION, MAX_CARDS, read_indexes, whole_number
from streams.kube.objects.pod import Pod
from streams.kube.quantity import parse_quantity
from streams.model.gpus import CardDemand, GpuRequest, GpuUse, NodeGpus, Portion

DIALECT = "kai"
FRACTION, MEMORY, CARDS = ANNOTATIONS = ("gpu-fraction", "gpu-memory", "gpu-fraction-num-devices")
_GROUP_LABEL = "runai-gpu-group"


def read_request(annotations: Mapping[str, str]) -> GpuRequest | None:
    if FRACTION not in annotations and MEMORY not in annotations:
        return None
    raw = tuple((key, annotations[key][:64]) for key in ANNOTATIONS if key in annotations)
    try:
        asked = (_read_portion(annotations),)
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


def _size(request: GpuRequest, node: NodeGpus | None) -> list[Taken] | None:
    card = portions.smallest_card(node) if node and node.dialect in ("whole", "mig") else None
    taken = portions.size(request.portions, card)
    if taken and request.portions[0].memory:
        return [Taken(Fraction(math.ceil(each.share * 100), 100)) for each in taken]
    return taken


def demand(request: GpuRequest, node: NodeGpus) -> CardDemand | None:
    return portions.demand(_size(request, node), node)


def use(pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
    details = UseDetails(DIALECT, group=pod.metadata.labels.get(_GROUP_LABEL, ""))
    if request.problem:
        details.warnings.append(request.problem)
        return GpuUse(provisional=True, details=details.as_json())
    taken = _size(request, node)
    if taken is None:
        return portions.unsized(details)
    capped = [Taken(min(each.share, Fraction(1))) for each in taken]
    if node is None or not node.total:
        return portions.use({}, capped, details, provisional=True)
    indexes = read_indexes(pod.metadata.annotations, DEVICES_ANNOTATION, node.cards, details.warnings)
    card_bytes = [memory * MIB for memory in node.card_memory] if node.dialect == "whole" else []
    return portions.use(*portions.locate(capped, indexes), details, card_bytes)


def reservation(pod: Pod) -> GpuUse:
    """It keeps whole-card pods off a shared card by its `nvidia.com/gpu`; the fractions are what is held."""
    group = pod.metadata.labels.get(_GROUP_LABEL, "")
    return GpuUse(details=UseDetails(DIALECT, group=group, reservation=True).as_json(), group=group)
