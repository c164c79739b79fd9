"""Accounts for use of cards whose index is not known. Such use is kept under negative indexes."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from zlib import crc32

from streams.model.resource import CARD, card_units

_WHOLE = -1
# Below `_WHOLE` comes an index for each size of fraction, and from here down one for each group.
_GROUPS = _WHOLE - CARD


def unindexed_shares(total: Fraction, fractions: Sequence[Fraction], group: str) -> list[tuple[int, int]]:
    """Express use of unknown cards as negative indexes with `CARD` parts, which add up by index over pods."""
    if not total.numerator:
        return []
    whole = card_units(total - sum(fractions) if fractions else total)
    shares = [(_WHOLE, whole)] if whole else []
    if group and len(fractions) == 1:
        return [*shares, (_GROUPS - 1 - crc32(group.encode()), card_units(fractions[0]))]
    return shares + [(_WHOLE - units, units) for units in map(card_units, fractions)]


def take_unindexed(room: list[int], use: Iterable[tuple[int, int]]) -> None:
    """Subtract use of unknown cards from `room`, the free parts of each card.

    Whole cards are assumed to be the emptiest, and each fraction to be on the fullest card that holds it.
    """
    whole = 0
    fractions: list[tuple[int, bool]] = []
    for index, units in use:
        if index >= _WHOLE:
            whole += units
        elif index < _GROUPS:
            fractions.append((units, True))
        else:
            fractions += [(_WHOLE - index, False)] * (units // (_WHOLE - index))
    cards = sorted(range(len(room)), key=room.__getitem__)
    for index in cards[::-1][: max(0, -(-whole // CARD))]:
        room[index] = 0
    of_groups: set[int] = set()
    for units, is_group in sorted(fractions, reverse=True) if room else ():
        fitting = [i for i in cards if room[i] >= units and not (is_group and i in of_groups)]
        index = min(fitting, key=room.__getitem__) if fitting else max(cards, key=room.__getitem__)
        room[index] = max(0, room[index] - units)
        if is_group:
            of_groups.add(index)
