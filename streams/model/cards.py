"""Use of cards whose index is not known, kept beside the known ones under negative indexes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING
from zlib import crc32

from streams.model.resource import CARD, card_units

if TYPE_CHECKING:
    from streams.model.gpus import GpuUse

_WHOLE = -1
# Below `_WHOLE` comes an index for each size of fraction, and from here down one for each group.
_GROUPS = _WHOLE - CARD


def card_shares(use: "GpuUse") -> list[tuple[int, int]]:
    """Card indexes with the `CARD` parts held of each. Those of several pods can be added up by index."""
    shares = [(index, card_units(share)) for index, share in use.shares]
    if not use.unindexed.numerator:
        return shares
    whole = card_units(use.unindexed - sum(use.fractions) if use.fractions else use.unindexed)
    if whole:
        shares.append((_WHOLE, whole))
    if use.group and len(use.fractions) == 1:
        return [*shares, (_GROUPS - 1 - crc32(use.group.encode()), card_units(use.fractions[0]))]
    return shares + [(_WHOLE - units, units) for units in map(card_units, use.fractions)]


def take_unindexed(room: list[int], use: Iterable[tuple[int, int]]) -> None:
    """Take use on unknown cards out of `room`.

    Whole cards are taken to be the emptiest, and each fraction to be on the fullest card that holds it.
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
