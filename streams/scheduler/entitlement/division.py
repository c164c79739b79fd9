"""Divides one resource among the queues: guarantees first, then `deserved`, then by weight up to demand."""

from collections.abc import Mapping, Sequence

from streams.model import QueueInfo
from streams.scheduler.cache.queue_tree import QueueTree

ByQueue = Mapping[str, float]


def divide(tree: QueueTree, capacity: float, demands: ByQueue, floors: Sequence[ByQueue]) -> dict[str, float]:
    """Return the share of each queue that has demand. `floors` are met one after another, and never exceed demand."""
    shares, parents = {"": capacity}, [""]
    for parent in parents:
        siblings = [queue for queue in tree.children.get(parent, ()) if demands.get(queue.name)]
        shares |= _among_siblings(shares[parent], siblings, demands, floors)
        parents += [queue.name for queue in siblings if queue.name in tree.children]
    return shares


def _among_siblings(
    room: float, queues: list[QueueInfo], demands: ByQueue, floors: Sequence[ByQueue]
) -> dict[str, float]:
    if sum(demands[queue.name] for queue in queues) <= room:
        return {queue.name: demands[queue.name] for queue in queues}
    shares, left = {queue.name: 0.0 for queue in queues}, room
    for floor in floors:
        raises = {name: floor[name] - share for name, share in shares.items() if floor.get(name, 0) > share}
        asked = sum(raises.values())
        for name, amount in raises.items():
            shares[name] += amount if asked <= left else amount * left / asked
        left = max(0, left - asked)
    return _fill(room, queues, shares, demands) if left else shares


def _fill(room: float, queues: list[QueueInfo], floors: ByQueue, demands: ByQueue) -> dict[str, float]:
    """Give each queue `weight * level`, kept between its floor and its demand, at the level that fills the room."""
    # As the level rises, a queue starts to grow at its floor and stops at its demand.
    changes = sorted(
        (bound[queue.name] / queue.weight, sign * queue.weight)
        for queue in queues
        for bound, sign in ((floors, 1), (demands, -1))
    )
    level, given, growing = 0.0, sum(floors.values()), 0
    for next_level, change in changes:
        if growing > 0 and given + growing * (next_level - level) >= room:
            level += (room - given) / growing
            break
        given, level, growing = given + growing * (next_level - level), next_level, growing + change
    return {
        queue.name: min(max(queue.weight * level, floors[queue.name]), demands[queue.name])
        for queue in queues
    }
