"""Takes back what other queues have borrowed.

The asking queue stays within its line, and each victim's queue is above its own. The victim can
therefore never claim the room back, and evictions cannot loop. The line is the deserved share. That
is a share of the whole cluster, of which a job may be able to use only a part, so a queue within
its guarantee may then also take from any that is above its guarantee.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from streams.model import QueueInfo, Resource
from streams.model.resource import GPUS
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.preemption.evaluator import VictimPolicy
from streams.scheduler.preemption.victims import VictimGroup

REASON = "Reclaimed"

Shares = Mapping[str, Mapping[str, int]]
"""Amounts by queue."""


def grounds(session: Session, ask: PodSetRequest) -> Iterator[VictimPolicy]:
    own, queues = ask.job.queue, session.queues.queues
    others = [name for name, use in session.cluster.queue_use.items() if use.running_jobs and name != own]
    if not others or not session.policy.preemptive(ask.job, charge := ask.charge(session)):
        return
    deserved = session.deserved()
    if found := _grounds_by(deserved, "reclaim", session, own, others, charge):
        yield found
    if queues[own].guarantee:
        guarantees = {name: queue.guarantee for name, queue in queues.items()}
        if found := _grounds_by(guarantees, "guarantee", session, own, others, charge):
            yield found


def decisive(charge: Resource, shared: Collection[str]) -> list[str]:
    """The resources in which a queue must be within its line: GPUs if it asks for any, else all."""
    return [GPUS] if charge.get(GPUS) else [name for name in charge.amounts() if name in shared]


def _grounds_by(
    lines: Shares, name: str, session: Session, own: str, others: list[str], charge: Resource
) -> VictimPolicy | None:
    tree, shared = session.queues, session.deserved()[""]
    own_path, asked = tree.path(own), [each for each in charge.amounts() if each in shared]
    branches: dict[str, tuple[list[QueueInfo], list[str]]] = {}
    for other in others:
        path = tree.path(other)
        # Only the parts of the two paths below their common ancestor are at odds.
        theirs = [queue for queue in path if queue not in own_path]
        ours = [
            (_held(session, queue).add(charge), lines[queue.name]) for queue in own_path if queue not in path
        ]
        owed = [each for each in asked if not any(_above(held, line, [each]) for held, line in ours)]
        if (
            theirs
            and set(owed) >= set(decisive(charge, shared))
            and all(
                each.reclaimable and _above(_held(session, each), lines[each.name], owed) for each in theirs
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
                before = held.get(queue.name) or held.setdefault(queue.name, _held(session, queue))
                if not _above(before, lines[queue.name], relevant):
                    return False
                left = before.sub(freed)
                if any(freed.get(each) and left.get(each) < least for each, least in queue.guarantee.items()):
                    return False
        return True

    return VictimPolicy(name, "reclaimable", lambda job: job.queue in branches, frozenset(branches), permit)


def _held(session: Session, queue: QueueInfo) -> Resource:
    return session.queues.total(queue.name, "allocated", "pipelined")


def _above(held: Resource, line: Mapping[str, int], names: Collection[str]) -> bool:
    return any(held.get(name) > line.get(name, 0) for name in names)
