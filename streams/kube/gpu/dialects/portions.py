"""Shared by the dialects that hand out parts of cards."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.details import Held, UseDetails
from streams.model.gpus import CardDemand, GpuUse, NodeGpus, Portion

TYPICAL_CARD_MIB = 16 * 1024
"""The card size assumed for a request for memory until its node is known. Never used for billing."""

_WHOLE = Fraction(1)
_NOTHING = Fraction(0)
# Keeps a sum over cards of unlike sizes within the ledger's 64-bit integers.
_MAX_DENOMINATOR = 10**12


class Taken(NamedTuple):
    """A pod's part of one card."""

    share: Fraction
    """The share of the card's memory. This is billed, because only memory shares add up to at most 1."""
    cores: int = 0

    @property
    def room(self) -> Fraction:
        """What others cannot have: the larger of the memory and the compute share."""
        return min(_WHOLE, max(self.share, Fraction(self.cores, 100)))


def size(portions: Sequence[Portion], card_memory: Fraction | None) -> list[Taken] | None:
    """Return the part taken of each card needed, or None if that depends on an unknown card size."""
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
    """Return the memory of the node's smallest card. What fits that one fits any of them."""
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
    """Build a pod's use from the parts whose card is known (`located`) and the rest (`elsewhere`)."""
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
    """Return a provisional use of 0 GPUs, since guessing the card's size would mean guessing the bill."""
    details.warnings.append("the memory of the node's cards is unknown, so the pod counts as 0 GPUs")
    return GpuUse(provisional=True, details=details.as_json())
