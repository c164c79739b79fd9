"""Takes back what other queues have borrowed.

The asking queue stays within its deserved share, and each victim's queue is above its own. The
victim can therefore never claim the room back, and evictions cannot loop.
"""

from collections.abc import Collection, Sequence

from streams.model import QueueInfo, Resource
from streams.scheduler.asks import Ask
from streams.scheduler.eviction import Grounds
from streams.scheduler.queues import Amounts
from streams.scheduler.session import Session
from streams.scheduler.victims import Unit

REASON = "Reclaimed"


def grounds(session: Session, ask: Ask) -> Grounds | None:
    tree, own = session.queues, ask.job.queue
    others = [name for name, use in session.cluster.queue_use.items() if use.running_jobs and name != own]
    charge = ask.charge(session)
    if not others or not session.policy.preemptive(ask.job, charge):
        return None
    deserved, own_path = session.deserved(), tree.path(own)
    asked = charge.amounts()
    branches: dict[str, list[QueueInfo]] = {}
    for name in others:
        path = tree.path(name)
        # Only the parts of the two paths below their common ancestor are at odds.
        theirs = [queue for queue in path if queue not in own_path]
        ours = [queue for queue in own_path if queue not in path]
        if (
            theirs
            and all(
                each.reclaimable and _above(_held(session, each), deserved[each.name], asked)
                for each in theirs
            )
            and not any(_above(_held(session, each).add(charge), deserved[each.name], asked) for each in ours)
        ):
            branches[name] = theirs
    if not branches:
        return None

    def permit(units: Sequence[Unit], short: Collection[str]) -> bool:
        held: dict[str, Resource] = {}
        shared = tree.physical(dict.fromkeys(short, 0))
        for unit in units:
            freed = Resource()
            for task in unit.tasks:
                freed.add(task.resreq)
            # A node that is short only of pod slots can take any surplus.
            relevant = [name for name in freed.amounts() if name in shared] or list(freed.amounts())
            for queue in branches[unit.job.queue]:
                before = held.get(queue.name) or held.setdefault(queue.name, _held(session, queue))
                if not _above(before, deserved[queue.name], relevant):
                    return False
                left = before.sub(freed)
                if any(left.get(name) < queue.guarantee.get(name, 0) for name in relevant):
                    return False
        return True

    return Grounds("reclaimable", lambda job: job.queue in branches, frozenset(branches), permit)


def _held(session: Session, queue: QueueInfo) -> Resource:
    return session.queues.total(queue.name, "allocated", "pipelined")


def _above(held: Resource, deserved: Amounts, names: Collection[str]) -> bool:
    return any(held.get(name) > deserved[name] for name in names if name in deserved)
