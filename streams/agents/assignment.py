"""Decides which worker owns each partition and which one stands by for it."""

from collections import Counter
from collections.abc import Mapping

from streams.messages.base import Message


class Holdings(Message):
    """What a worker tells the group when it joins."""

    generation: int = -1
    """The group's, when it was given what it owns."""
    owned: list[int] = []
    built: list[int] | None = None
    """The partitions for which it has engines, as owner or standby. None from a worker that cannot stand by."""


class Share(Message):
    owned: list[int] = []
    followed: list[int] = []


def assign(workers: Mapping[str, Holdings], partitions: int) -> dict[str, Share]:
    """Share out the partitions. One with engines leaves a live owner only for a less busy worker that has them too."""
    names = sorted(workers)
    built = {name: set(workers[name].built or ()) for name in names}
    # A worker that was paused still names what it has lost since, so the latest generation wins.
    owners = {
        index: name
        for name in sorted(names, key=lambda name: workers[name].generation)
        for index in workers[name].owned
        if index < partitions
    }
    # Any partition of a worker that does not say may have engines, as may one that nobody owns.
    idle = {
        index
        for index, name in owners.items()
        if workers[name].built is not None and not any(index in each for each in built.values())
    }
    in_use = sorted(
        set(range(partitions)) - idle, key=lambda index: not any(index in built[n] for n in names)
    )
    has_engines = set().union(*built.values())
    load = Counter(name for index, name in owners.items() if index in has_engines)
    count = Counter(owners.values())

    def give(index: int, name: str) -> None:
        if former := owners.get(index):
            load[former] -= index in has_engines
            count[former] -= 1
        owners[index] = name
        load[name] += index in has_engines
        count[name] += 1

    for index in in_use:
        best = min(names, key=lambda name: (index not in built[name], load[name], count[name]))
        if index not in owners or (index in built[best] and load[best] + 1 < load[owners[index]]):
            give(index, best)
    for index in sorted(idle):
        best = min(names, key=count.__getitem__)
        if count[best] + 1 < count[owners[index]]:
            give(index, best)

    shares = {name: Share() for name in names}
    for index in [*in_use, *sorted(idle)]:
        shares[owners[index]].owned.append(index)
        if others := [name for name in names if name != owners[index] and workers[name].built is not None]:
            standby = min(others, key=lambda name: (load[name], index not in built[name], count[name]))
            shares[standby].followed.append(index)
            load[standby] += index in has_engines
            count[standby] += 1
    return shares
