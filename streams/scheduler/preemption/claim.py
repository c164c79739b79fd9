"""Whether a job has the grounds to take other queues' pods. docs/shares.md gives the rules."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from streams.model import JobInfo, QueueInfo, Resource, TaskInfo
from streams.model.resource import GPUS
from streams.scheduler.entitlement.allowance import TOLERANCE
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.pools import Reach


class Footprint(NamedTuple):
    """What some pods hold."""

    total_gpus: float
    gpus: tuple[float, ...]
    """By pool."""
    others: tuple[float, ...]
    """Of each of the claim's `resources`."""
    reach: Reach = ()
    """Of a victim: the pools that it could use."""

    def plus(self, other: "Footprint", times: int = 1) -> "Footprint":
        return Footprint(
            self.total_gpus + times * other.total_gpus,
            tuple([ours + times * theirs for ours, theirs in zip(self.gpus, other.gpus, strict=True)]),
            tuple([ours + times * theirs for ours, theirs in zip(self.others, other.others, strict=True)]),
        )

    def gpus_in(self, pools: Iterable[int]) -> float:
        return sum([self.gpus[pool] for pool in pools])


Tally = Mapping[tuple[str, Footprint], int]
"""Victim groups, counted by queue and footprint."""


class Claim:
    """One request's right to room. It judges by what the queues held before the search moved anything."""

    def __init__(
        self,
        queues: Entitlement,
        job: JobInfo,
        charge: Resource,
        reach: Reach,
        asked: Sequence[str],
        *,
        by_share: bool,
    ) -> None:
        """`charge` is the least that the request takes, and `asked` are its resources besides GPUs.

        Without `by_share`, only a guarantee is a ground.
        """
        self._by_share = by_share
        self._queues = queues
        self._tree = queues.tree
        self._pool_of = queues.terms.pools.of_node
        self.queue = job.queue
        self.reach = reach
        self._path = self._tree.path(job.queue)
        guaranteed = {name for each in queues.terms.guarantees.values() for name in each.others}
        self.resources = [*asked, *sorted(guaranteed.difference(asked))]
        """Those besides GPUs that matter to the claim: what it asks for, then what any queue is guaranteed."""
        self._asked = range(len(asked))
        self.nothing = Footprint(0, (0,) * queues.terms.pools.count, (0,) * len(self.resources))
        self._least = Footprint(charge.get(GPUS), self.nothing.gpus, tuple(map(charge.get, self.resources)))
        self._before: dict[str, Footprint] = {}
        self.own_freeable = self.nothing
        """What its queue's jobs of lower priority hold."""
        self.typed_only = False
        """Whether guarantees of any type give way to its guarantee of one type."""
        self.note_queue(job.queue)

    @property
    def asks_for_gpus(self) -> bool:
        return bool(self._least.total_gpus)

    def note_queue(self, name: str) -> None:
        """Remember what a queue and its ancestors hold. Call it before any of its pods is moved."""
        for queue in self._tree.path(name) if name not in self._before else ():
            if queue.name not in self._before:
                held, gpus = self._queues.held(queue.name), tuple(self._queues.held_gpus(queue.name))
                self._before[queue.name] = Footprint(sum(gpus), gpus, tuple(map(held.get, self.resources)))

    def footprint(self, tasks: Iterable[tuple[Resource, str]]) -> Footprint:
        """Add up charges, each given with its node."""
        gpus, others = list(self.nothing.gpus), list(self.nothing.others)
        for charge, node in tasks:
            gpus[self._pool_of.get(node, 0)] += charge.scalars.get(GPUS, 0)
            for index, name in enumerate(self.resources):
                others[index] += charge.get(name)
        return Footprint(sum(gpus), tuple(gpus), tuple(others))

    def footprint_of(self, tasks: Iterable[TaskInfo]) -> Footprint:
        return self.footprint((task.resreq, task.node_name) for task in tasks)

    def reach_of(self, tasks: Iterable[TaskInfo]) -> Reach:
        return self._queues.reach(dict.fromkeys(task.shape for task in tasks))

    def may_be_guaranteed(self) -> bool:
        return any(self._is_guaranteed(queue.name, self.own_freeable, self.nothing) for queue in self._path)

    def may_be_within_share(self) -> bool:
        return self._is_within_share(self.queue, self.own_freeable, self.nothing)

    def may_take_from(self, name: str) -> bool:
        """Whether the ancestors of both queues leave any ground open."""
        self.note_queue(name)
        ours, theirs = self._sides(name)
        if not all(queue.reclaimable for queue in theirs):
            return False
        return any(self._is_guaranteed(queue.name, self.own_freeable, self.nothing) for queue in ours) or all(
            self._is_within_share(queue.name, self.own_freeable, self.nothing) for queue in ours
        )

    def is_above_share_of_others(self, name: str) -> bool:
        """Whether a queue holds more than its share of a resource, besides GPUs, that the request asks for."""
        self.note_queue(name)
        return any(self._before[name].others[index] > self._share_of(name, index) for index in self._asked)

    def allows(
        self, victims: Tally, placed: Footprint, *, final: bool, only: Iterable[str] | None = None
    ) -> bool:
        """Whether every victim, or those of `only` some queues, has a ground.

        Until the answer is `final`, the claimant is taken to evict all that it may of its own queue.
        """
        for name in {name for name, _ in victims} if only is None else only:
            if name == self.queue:
                continue
            if bool(placed.total_gpus) != self.asks_for_gpus and (final or placed.total_gpus):
                return False
            ours, theirs = self._sides(name)
            freed = {queue.name: self._freed(queue.name, victims, final) for queue in ours}
            if any(self._is_guaranteed(each, freed[each], placed) for each in freed) and all(
                self._yields_to_guarantee(queue.name, victims) for queue in theirs
            ):
                continue
            if not (theirs and all(self._is_within_share(each, freed[each], placed) for each in freed)):
                return False
            # Only the resources in which the claimant stays within its share are owed to it.
            owed = (
                [
                    index
                    for index in self._asked
                    if all(self._has_room(each, index, freed[each], placed) for each in freed)
                ]
                if self._needs_others(victims)
                else []
            )
            after = {each: self._before[each].plus(freed[each], -1).plus(placed) for each in freed}
            peers = {theirs[-1].name: [ours[-1].name]}
            peers.setdefault(theirs[0].name, []).append(ours[0].name)
            if not all(
                self._yields_to_share(each.name, victims, owed, peers.get(each.name, ()), after)
                for each in theirs
            ):
                return False
        return True

    def _wanted(self, placed: Footprint) -> Sequence[int]:
        """Return the resources that the chosen members ask for, or those that any might if none is chosen yet."""
        return [
            index for index in self._asked if placed.others[index] or self._least.others[index]
        ] or self._asked

    def _needs_others(self, victims: Tally) -> bool:
        return not self.asks_for_gpus or any(not footprint.total_gpus for _, footprint in victims)

    def _sides(self, name: str) -> tuple[list[QueueInfo], list[QueueInfo]]:
        """Return the claimant's path and a victim's, each from below their common ancestor.

        The victim's is empty if its job runs in that ancestor itself, which was given children later.
        """
        ours, theirs = self._path, self._tree.path(name)
        common = sum(one is other for one, other in zip(ours, theirs, strict=False))
        return ours[common:], theirs[common:]

    def _below(self, name: str, victims: Tally) -> list[tuple[Footprint, int]]:
        """Return the victims of a queue and those below it, from the smallest."""
        found: Counter[Footprint] = Counter()
        for (queue, footprint), count in victims.items():
            if count and (queue == name or any(each.name == name for each in self._tree.path(queue))):
                found[footprint] += count
        return sorted(found.items())

    def _freed(self, name: str, victims: Tally, final: bool) -> Footprint:
        freed = self.nothing if final else self.own_freeable
        counted = victims if final else {key: count for key, count in victims.items() if key[0] != self.queue}
        for footprint, count in self._below(name, counted):
            freed = freed.plus(footprint, count)
        return freed

    def _is_guaranteed(self, name: str, freed: Footprint, placed: Footprint) -> bool:
        guarantee = self._queues.guarantee(name)
        if not guarantee:
            return False
        base = self._before[name].plus(freed, -1)
        if not self.asks_for_gpus:
            named = [index for index in self._wanted(placed) if self.resources[index] in guarantee.others]
            return bool(named) and all(
                base.others[index] + max(placed.others[index], self._least.others[index])
                <= guarantee.others[self.resources[index]]
                for index in named
            )
        typed_only = self.typed_only
        if guarantee.spare(base.gpus, self.reach, typed_only=typed_only) < self._least.total_gpus - TOLERANCE:
            return False
        before, after = (
            sum(guarantee.uncovered(each.gpus, typed_only=typed_only)) for each in (base, base.plus(placed))
        )
        return after <= before + TOLERANCE

    def _is_within_share(self, name: str, freed: Footprint, placed: Footprint) -> bool:
        if not self._by_share:
            return False
        if not self.asks_for_gpus:
            wanted_now = self._wanted(placed)
            return bool(wanted_now) and all(
                self._has_room(name, index, freed, placed) for index in wanted_now
            )
        wanted = max(placed.total_gpus, self._least.total_gpus)
        return (
            wanted
            <= self._deficit(name, self._before[name], self.reach) + freed.gpus_in(self.reach) + TOLERANCE
        )

    def _has_room(self, name: str, index: int, freed: Footprint, placed: Footprint) -> bool:
        held = self._before[name].others[index] - freed.others[index]
        return (
            held + max(placed.others[index], self._least.others[index]) <= self._share_of(name, index) + 1e-6
        )

    def _share_of(self, name: str, index: int) -> float:
        return self._queues.shares.others.get(self.resources[index], {}).get(name, 0)

    def _deficit(self, name: str, held: Footprint, reach: Reach) -> float:
        """Return by how many GPUs a queue is below its share of a reach."""
        return self._queues.shares.of(reach).get(name, 0) - held.gpus_in(reach)

    def _yields_to_guarantee(self, name: str, victims: Tally) -> bool:
        guarantee, held = self._queues.guarantee(name), self._before[name]
        for footprint, count in self._below(name, victims):
            last = held.plus(footprint, 1 - count)
            held = last.plus(footprint, -1)
            if not footprint.total_gpus:
                named = [
                    at
                    for at, each in enumerate(self.resources)
                    if footprint.others[at] and each in guarantee.others
                ]
                if named and all(last.others[at] <= guarantee.others[self.resources[at]] for at in named):
                    return False
            elif self.asks_for_gpus:
                borrowed = guarantee.uncovered(last.gpus, typed_only=self.typed_only)
                if not any(
                    taken and lent > TOLERANCE for taken, lent in zip(footprint.gpus, borrowed, strict=True)
                ):
                    return False
            elif not self._is_above_in(name, last, footprint, self._asked):
                return False
        return self.asks_for_gpus or self._keeps_its_gpus(name, held, victims)

    def _yields_to_share(
        self,
        name: str,
        victims: Tally,
        owed: Sequence[int],
        peers: Iterable[str],
        ours: Mapping[str, Footprint],
    ) -> bool:
        """`peers` are the queues with which this one is compared, and `ours` what the claimant's side will hold."""
        held = before = self._before[name]
        for footprint, count in self._below(name, victims):
            last = held.plus(footprint, 1 - count)
            held = last.plus(footprint, -1)
            if footprint.total_gpus and self.asks_for_gpus:
                if self._deficit(name, last, self.reach) > -TOLERANCE or self._could_claim_back(
                    name, last, footprint.reach, ours
                ):
                    return False
            elif not self._is_above_in(name, last, footprint, owed):
                return False
        guarantee = self._queues.guarantee(name)
        if any(
            held.others[index] < min(before.others[index], guarantee.others.get(self.resources[index], 0))
            for index in owed
        ):
            return False
        if not self.asks_for_gpus:
            return self._keeps_its_gpus(name, held, victims) and all(
                self._is_fair_in(name, held, each, owed) for each in peers
            )
        touched = tuple(
            pool for pool, gpus in enumerate(held.gpus) if gpus != before.gpus[pool] or pool in self.reach
        )
        deficit = max(self._deficit(name, held, self.reach), self._deficit(name, held, touched))
        return held.total_gpus == before.total_gpus or (
            self._keeps_its_guarantee(name, held)
            and all(
                deficit <= self._deficit(each, self._before[each], self.reach) + TOLERANCE for each in peers
            )
        )

    def _could_claim_back(
        self, name: str, held: Footprint, reach: Reach, ours: Mapping[str, Footprint]
    ) -> bool:
        """Whether a victim is within its share of its own reach, in which the claimant would be above."""
        return (
            not set(self.reach) <= set(reach)
            and self._deficit(name, held, reach) > -TOLERANCE
            and any(self._deficit(each, after, reach) < -TOLERANCE for each, after in ours.items())
        )

    def _is_above_in(self, name: str, held: Footprint, victim: Footprint, owed: Iterable[int]) -> bool:
        return any(
            victim.others[index] and held.others[index] > self._share_of(name, index) + 1e-6 for index in owed
        )

    def _is_fair_in(self, name: str, held: Footprint, peer: str, owed: Iterable[int]) -> bool:
        """Whether a queue ends no further below its share than the claimant was, in a resource that it was above."""
        return any(
            self._before[name].others[index] > self._share_of(name, index)
            and self._share_of(name, index) - held.others[index]
            <= self._share_of(peer, index) - self._before[peer].others[index] + 1e-6
            for index in owed
        )

    def _keeps_its_guarantee(self, name: str, held: Footprint) -> bool:
        guarantee, before = self._queues.guarantee(name), self._before[name]
        covered = [each.total_gpus - sum(guarantee.uncovered(each.gpus)) for each in (before, held)]
        return covered[1] >= covered[0] - TOLERANCE

    def _keeps_its_gpus(self, name: str, held: Footprint, victims: Tally) -> bool:
        reaches = {footprint.reach for footprint, _ in self._below(name, victims) if footprint.total_gpus}
        return self._keeps_its_guarantee(name, held) and all(
            self._deficit(name, held, each) <= TOLERANCE for each in reaches
        )
