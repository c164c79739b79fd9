"""Takes back what other queues have borrowed.

The asking queue stays within its share, and each victim's queue is above its own. The victim can
therefore never claim the room back, and evictions cannot loop. The deserved share
is a share of the whole cluster, of which a job may be able to use only a part, so a queue within
its guarantee may then also take from any that is above its guarantee.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from streams.model import QueueInfo, Resource
from streams.model.resource import GPUS
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.queues import Queues
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.preemption.evaluator import VictimPolicy
from streams.scheduler.preemption.victims import VictimGroup

Shares = Mapping[str, Mapping[str, int]]
"""Amounts by queue."""


def victim_policies(fits: FitCache, queues: Queues, request: PodSetRequest) -> Iterator[VictimPolicy]:
    own, by_name = request.job.queue, queues.tree.queues
    others = [name for name, use in fits.cluster.queue_use.items() if use.running_jobs and name != own]
    if not others or not fits.policy.preemptive(request.job, charge := request.charge(fits)):
        return
    deserved = queues.deserved()
    if found := _policy_for(deserved, "reclaim", fits, queues, own, others, charge):
        yield found
    if by_name[own].guarantee:
        guarantees = {name: queue.guarantee for name, queue in by_name.items()}
        if found := _policy_for(guarantees, "guarantee", fits, queues, own, others, charge):
            yield found


def decisive(charge: Resource, shared: Collection[str]) -> list[str]:
    """The resources in which a queue must be within its share: GPUs if it asks for any, else all."""
    return [GPUS] if charge.get(GPUS) else [name for name in charge.amounts() if name in shared]


def _policy_for(
    shares: Shares, name: str, fits: FitCache, queues: Queues, own: str, others: list[str], charge: Resource
) -> VictimPolicy | None:
    tree, shared = queues.tree, queues.deserved()[""]
    own_path, asked = tree.path(own), [each for each in charge.amounts() if each in shared]
    branches: dict[str, tuple[list[QueueInfo], list[str]]] = {}
    for other in others:
        path = tree.path(other)
        # Only the parts of the two paths below their common ancestor are at odds.
        theirs = [queue for queue in path if queue not in own_path]
        ours = [
            (_held(tree, queue).add(charge), shares[queue.name]) for queue in own_path if queue not in path
        ]
        owed = [each for each in asked if not any(_above(held, share, [each]) for held, share in ours)]
        if (
            theirs
            and set(owed) >= set(decisive(charge, shared))
            and all(
                each.reclaimable and _above(_held(tree, each), shares[each.name], owed) for each in theirs
            )
        ):
            branches[other] = (theirs, owed)
    if not branches:
        return None

    def permit(units: Sequence[VictimGroup], short: Collection[str]) -> bool:
        held: dict[str, Resource] = {}
        # A node that is short only of pod slots can take any surplus.
        scarce = tree.physical(dict.fromkeys(short, 0)).keys() & shared or shared
        for unit in units:
            freed = Resource()
            for task in unit.tasks:
                freed.add(task.resreq)
            theirs, owed = branches[unit.job.queue]
            relevant = [each for each in owed if each in scarce and freed.get(each)]
            for queue in theirs:
                before = held.get(queue.name) or held.setdefault(queue.name, _held(tree, queue))
                if not _above(before, shares[queue.name], relevant):
                    return False
                left = before.sub(freed)
                if any(freed.get(each) and left.get(each) < least for each, least in queue.guarantee.items()):
                    return False
        return True

    return VictimPolicy(
        name,
        EvictionReason.RECLAIMED,
        fits.policy.reclaimable,
        lambda job: job.queue in branches,
        frozenset(branches),
        permit,
    )


def _held(tree: QueueTree, queue: QueueInfo) -> Resource:
    return tree.total(queue.name, "allocated", "pipelined")


def _above(held: Resource, share: Mapping[str, int], names: Collection[str]) -> bool:
    return any(held.get(name) > share.get(name, 0) for name in names)
