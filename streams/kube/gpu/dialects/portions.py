"""What the dialects have in common that hand out parts of cards."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.details import Held, UseDetails
from streams.model.gpus import CardDemand, GpuUse, NodeGpus, Portion

TYPICAL_CARD_MIB = 16 * 1024
"""Sizes a request for memory until it meets a node. Nothing is ever billed by it."""

_WHOLE = Fraction(1)
_NOTHING = Fraction(0)
# Keeps a sum over cards of unlike sizes within the ledger's 64-bit integers.
_MAX_DENOMINATOR = 10**12


class Taken(NamedTuple):
    """A pod's part of one card."""

    share: Fraction
    """Of its memory. This is what is billed, as only these shares add up to no more than the card."""
    cores: int = 0

    @property
    def room(self) -> Fraction:
        """What others cannot have: the larger of the memory and the compute share."""
        return min(_WHOLE, max(self.share, Fraction(self.cores, 100)))


def size(portions: Sequence[Portion], card_memory: Fraction | None) -> list[Taken] | None:
    """One entry per card needed; None if memory is asked for and the size of a card is unknown."""
    taken = []
    for portion in portions:
        if portion.memory and not card_memory:
            return None
        share = portion.memory / card_memory if portion.memory and card_memory else portion.share
        taken += [Taken(share, portion.cores)] * portion.cards
    together = Taken(sum((each.share for each in taken), _NOTHING), sum(each.cores for each in taken))
    # Containers that want a part of one card each can all sit on the same one.
    if len(taken) == len(portions) > 1 and together.share <= 1 and together.cores <= 100:
        return [together]
    return taken


def nominal(portions: Sequence[Portion], typical_card: int = TYPICAL_CARD_MIB) -> Fraction:
    return sum((min(each.share, _WHOLE) for each in size(portions, Fraction(typical_card)) or ()), _NOTHING)


def smallest_card(node: NodeGpus | None) -> Fraction | None:
    """On a node of unlike cards, what fits the smallest fits wherever it is put."""
    return min(node.card_memory) if node and node.card_memory else None


def demand(taken: Sequence[Taken] | None, node: NodeGpus) -> CardDemand | None:
    if not taken or len(taken) > node.cards or any(each.share > 1 for each in taken):
        return None
    gpus = sum((each.share for each in taken), _NOTHING)
    return CardDemand(gpus, len(taken), max(each.room for each in taken))


def use(
    located: Mapping[int, Taken],
    elsewhere: Sequence[Taken],
    details: UseDetails,
    card_bytes: Sequence[Fraction] = (),
    *,
    provisional: bool = False,
) -> GpuUse:
    """The parts whose card is known, and those whose card is not."""
    located = {index: Taken(min(each.share, _WHOLE), each.cores) for index, each in sorted(located.items())}
    details.cards = {
        str(index): Held(float(share), round(share * card_bytes[index]) if card_bytes else 0, cores)
        for index, (share, cores) in located.items()
    }
    unlocated = sum((each.share for each in elsewhere), _NOTHING)
    details.memory = sum(held.memory for held in details.cards.values())
    details.memory += round(unlocated * min(card_bytes, default=0))
    details.cores = sum(each.cores for each in (*located.values(), *elsewhere))
    return GpuUse(
        sum((each.share for each in located.values()), unlocated).limit_denominator(_MAX_DENOMINATOR),
        tuple((index, each.room) for index, each in located.items()),
        sum((max(each.share, each.room) for each in elsewhere), _NOTHING),
        provisional,
        details.as_json(),
        details.group,
        tuple(each.room for each in elsewhere if 0 < each.room < 1),
    )


def locate(taken: Sequence[Taken], indexes: Sequence[int]) -> tuple[dict[int, Taken], list[Taken]]:
    """Pair parts with cards, if there is a card for each."""
    if len(indexes) == len(taken) and all(each.share <= 1 for each in taken):
        return dict(zip(indexes, taken, strict=True)), []
    return {}, list(taken)


def unsized(details: UseDetails) -> GpuUse:
    """A guess at the size of a card would be a guess at the bill."""
    details.warnings.append("the memory of the node's cards is unknown, so the pod counts as 0 GPUs")
    return GpuUse(provisional=True, details=details.as_json())
