"""The tree of queues: their limits, and the share of the cluster that each deserves."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from streams.model import ClusterInfo, QueueInfo, Resource
from streams.model.queue import ROOT_QUEUE
from streams.model.resource import GPUS, card_units

Part = Literal["pending", "pipelined", "allocated", "releasing"]
Amounts = dict[str, int]


class QueueTree:
    """The hierarchy as it was when this was made, over the cluster's current sums."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self.queues = {
            name: replace(
                queue, guarantee=self.physical(queue.guarantee), deserved=self.physical(queue.deserved)
            )
            for name, queue in cluster.queues.items()
            if name != ROOT_QUEUE
        }
        self._paths = {name: self._climb(queue) for name, queue in self.queues.items()}
        self.children: defaultdict[str, list[QueueInfo]] = defaultdict(list)
        self._subtrees: defaultdict[str, list[str]] = defaultdict(list)
        for name, path in self._paths.items():
            if path:
                self.children[path[-1].parent].append(path[-1])
            for ancestor in path:
                self._subtrees[ancestor.name].append(name)

    def _climb(self, queue: QueueInfo) -> list[QueueInfo]:
        path = [queue]
        while path[0].parent:
            parent = self.queues.get(path[0].parent)
            if parent is None or len(path) > len(self.queues):
                return []
            path.insert(0, parent)
        return path

    def physical(self, amounts: Mapping[str, int]) -> Amounts:
        """GPUs are shared as physical ones, however they are spelt: `nvidia.com/gpu: 4` means `gpus: 4`."""
        rates = self._cluster.gpu_resources
        spelt = [card_units(amount * rates[name] / 1000) for name, amount in amounts.items() if name in rates]
        others = {name: amount for name, amount in amounts.items() if name not in rates}
        return {GPUS: sum(spelt), **others} if spelt else others

    def path(self, name: str) -> list[QueueInfo]:
        """From the top down to the queue. Empty if it or an ancestor is missing, or if they form a ring."""
        return self._paths.get(name, [])

    def subtree(self, name: str) -> list[str]:
        return self._subtrees.get(name) or [name]

    def tightest(self, name: str, resource: str) -> str:
        """Of a queue and its ancestors, the one whose capability leaves the least of a resource."""
        left = {
            queue.name: queue.capability[resource]
            - self.total(queue.name, "allocated", "pipelined").get(resource)
            for queue in reversed(self.path(name))
            if resource in queue.capability
        }
        return min(left, key=left.__getitem__, default=name)

    def total(self, name: str, *parts: Part) -> Resource:
        total = Resource()
        for member in self.subtree(name):
            use = self._cluster.queue_use[member]
            for part in parts:
                total.add(getattr(use, part))
        return total

    def shared_capacity(self) -> Amounts:
        """What the queues divide: the usable nodes, less what other schedulers' pods hold."""
        room = self.physical(self._cluster.capacity.clone().sub(self._cluster.foreign).amounts())
        return {
            name: amount for name, amount in room.items() if amount > 0 and not name.startswith(f"{GPUS}/")
        }

    def deserved(self) -> dict[str, Amounts]:
        """By queue, the line for reclaim. Guarantees come first, and weights divide the rest up to demand."""
        demands: dict[str, Amounts] = {}
        for queue in self.children[""]:
            self._demand(queue, demands)
        deserved: dict[str, Amounts] = {"": self.shared_capacity()}
        parents = [""]
        for parent in parents:
            siblings = self.children.get(parent, [])
            deserved.update({queue.name: {} for queue in siblings})
            active = [queue for queue in siblings if demands[queue.name] or queue.guarantee]
            for resource, room in deserved[parent].items():
                for name, amount in _divide(room, resource, active, demands).items():
                    deserved[name][resource] = amount
            parents += [queue.name for queue in siblings if queue.name in self.children]
        return deserved

    def _demand(self, queue: QueueInfo, demands: dict[str, Amounts]) -> Resource:
        use = self._cluster.queue_use[queue.name]
        demand = Resource()
        if use.has_jobs:
            demand.add(use.allocated).add(use.pipelined).add(use.pending)
        for child in self.children.get(queue.name, ()):
            demand.add(self._demand(child, demands))
        most = self.physical(queue.capability)
        capped = {name: min(amount, most.get(name, amount)) for name, amount in demand.amounts().items()}
        demands[queue.name] = capped
        return Resource.of(capped)


def _divide(room: int, resource: str, queues: list[QueueInfo], demands: Mapping[str, Amounts]) -> Amounts:
    wants = {queue.name: demands[queue.name].get(resource, 0) for queue in queues}
    shares = dict.fromkeys(wants, 0)
    guaranteed = {queue.name: queue.guarantee.get(resource, 0) for queue in queues}
    configured = {queue.name: min(queue.deserved.get(resource, 0), wants[queue.name]) for queue in queues}
    for floors in (guaranteed, configured):
        raises = {name: floor - shares[name] for name, floor in floors.items() if floor > shares[name]}
        asked = sum(raises.values())
        for name, amount in raises.items():
            shares[name] += amount if asked <= room else amount * room // asked
        room = max(0, room - asked)
    for name, amount in _fill(room + sum(shares.values()), queues, shares, wants).items():
        shares[name] = amount
    return shares


def _fill(room: int, queues: list[QueueInfo], floors: Amounts, wants: Amounts) -> Amounts:
    """Give each queue `weight * level`, between its floor and demand, at the level that fills the room."""
    ceilings = {name: max(floors[name], want) for name, want in wants.items()}
    if sum(ceilings.values()) <= room:
        return ceilings
    shares: Amounts = {}
    while queues:
        weights = sum(queue.weight for queue in queues)
        even = {queue.name: room * queue.weight // weights for queue in queues}
        lifted = {name: floors[name] for name, share in even.items() if share < floors[name]}
        lowered = {name: ceilings[name] for name, share in even.items() if share > ceilings[name]}
        if not lifted and not lowered:
            return shares | even
        # Whichever bound moves more decides the way in which the level must go, so it holds at the end.
        shortfall = sum(floor - even[name] for name, floor in lifted.items())
        fixed = (
            lifted if shortfall > sum(even[name] - ceiling for name, ceiling in lowered.items()) else lowered
        )
        shares |= fixed
        room -= sum(fixed.values())
        queues = [queue for queue in queues if queue.name not in fixed]
    return shares
