"""Decides when a pod stopped holding its GPUs and how it ended, from all the evidence."""

from msgspec import Struct

from streams.kube.lifetime import Lifetime
from streams.ledger.versions import ESTIMATED, REPORTED, SEEN, Closure
from streams.messages.base import Message
from streams.messages.records import Outcome
from streams.model.task import FINISHED_STATUSES, SUCCEEDED
from streams.timestamps import SECOND

# A watch that is not catching up shows a change within this time.
_WATCH_DELAY = 10 * SECOND


class Witnessed(Message, omit_defaults=True, gc=False):
    """What earlier sightings of a pod showed, and its final status no longer tells."""

    admitted: bool = False
    restarted_after: int = 0
    """The latest exit after which a container was to be started again."""
    deletion: int = 0
    """When its deletion was requested."""
    finished: int = 0
    """The containers' end that has already been weighed."""

    def note(self, seen: "Sighting") -> None:
        life = seen.life
        if life.status in FINISHED_STATUSES:
            self.finished = life.finished
            return
        self.admitted |= life.admitted
        if life.restarted_after > self.restarted_after:
            self.restarted_after = life.restarted_after
        if life.deadline and not self.deletion:
            # Without its grace period, the request is dated by the sighting, which proves nothing if it is late.
            latest = seen.last_seen if life.grace is None and seen.last_seen is not None else seen.now
            self.deletion = min(life.deletion, latest // SECOND * SECOND)


class Sighting(Struct, gc=False):
    """A bound pod's times, and the circumstances in which they were seen."""

    life: Lifetime
    now: int
    deleted: bool
    last_seen: int | None
    """Set if the change was seen late: the last time at which the pod was known to be unchanged."""
    unreachable_since: int | None
    """Set while the pod's node is unreachable."""


class Ending(Struct, frozen=True, gc=False):
    closure: Closure
    end: int
    outcome: Outcome


def find_ending(
    seen: Sighting, witnessed: Witnessed, *, preempted: bool, first_sight: bool, earlier: Ending | None = None
) -> Ending | None:
    """Return how the pod's hold ended. None if it goes on, or if nothing improves on `earlier`.

    The end may lie before the start, which means that the pod held nothing.
    """
    life = seen.life
    stranded = _stranded_at(seen)
    if not (seen.deleted or stranded or life.status in FINISHED_STATUSES):
        return None
    if earlier:
        return _correction(life, witnessed, earlier, seen.now)
    # The kubelet removes a pod with no grace period once it has ended, so only a longer one shows a request.
    deletion = witnessed.deletion or (life.deletion if life.grace else 0)
    closure, end = _end(seen, witnessed, deletion, first_sight)
    if stranded and (closure is not REPORTED or end > stranded):
        closure, end = ESTIMATED, stranded
    if life.clock_lag and end and (first_sight or seen.last_seen is not None):
        closure = ESTIMATED  # The clock may have been set right since, and no timely sighting bounds the end.
    return Ending(closure, end, "preempted" if preempted else _outcome(life, witnessed, deletion))


def _stranded_at(seen: Sighting) -> int:
    """When a deleted pod on an unreachable node stopped paying, or 0. No kubelet will confirm its end."""
    life = seen.life
    if seen.unreachable_since is None or not life.deadline or life.status in FINISHED_STATUSES:
        return 0
    moment = max(life.deadline, seen.unreachable_since)
    return moment if moment < seen.now else 0


def _end(seen: Sighting, witnessed: Witnessed, deletion: int, first_sight: bool) -> tuple[Closure, int]:
    life, now = seen.life, seen.now
    held = max(life.last_sign, witnessed.restarted_after, deletion)
    if life.status in FINISHED_STATUSES:
        if _ended_with_its_containers(life, witnessed, deletion):
            if life.finished < life.start - SECOND and not first_sight:
                # It cannot have ended before it was bound, so its node's clock has been set back.
                return (SEEN, now) if seen.last_seen is None else (ESTIMATED, seen.last_seen)
            return REPORTED, _not_in_the_future(life.finished, now)
        if life.reason and not (life.admitted or witnessed.admitted):
            return REPORTED, 0  # The kubelet refused it.
        # The condition is also false, from the start, for a pod that never got a sandbox.
        if (life.finished or life.restarted_after or deletion) and life.sandbox_stopped >= held:
            return REPORTED, _not_in_the_future(life.sandbox_stopped, now)
        held = max(held, life.sandbox_stopped)
        if first_sight:
            # It may have failed weeks ago, so only what it is known to have held is charged.
            return ESTIMATED, min(held, now)
    # Removing a pod sets its grace period to 0, and its deadline to the API server's time.
    removed = life.deadline if life.grace == 0 and life.status not in FINISHED_STATUSES else 0
    if seen.last_seen is not None:
        return ESTIMATED, min(max(held, removed, seen.last_seen), now)
    # The stamp is cut to a whole second, so the removal may be up to a second later.
    return SEEN, min(removed + SECOND, now) if removed >= max(held, now - _WATCH_DELAY) else now


def _not_in_the_future(reported: int, now: int) -> int:
    """The stream's time comes from `Date` headers, so it may itself be up to a second slow."""
    return reported if reported <= now + SECOND else now


def _ended_with_its_containers(life: Lifetime, witnessed: Witnessed, deletion: int) -> bool:
    """Whether the last exit ended the pod. If not, it is an old crash, after which the pod awaited a restart."""
    if life.finished <= witnessed.restarted_after:
        return False
    if not life.restarts:
        return True
    # Only a deletion or the kubelet ends such a pod, so an exit must follow from one of those.
    return 0 < max(deletion, life.disrupted) <= life.finished


def _outcome(life: Lifetime, witnessed: Witnessed, deletion: int) -> Outcome:
    if life.status not in FINISHED_STATUSES:
        return "deleted"
    if life.reason:
        return "failed"
    # A kubelet gives a deleted pod the phase that its exit codes imply, which says nothing of its health.
    by_itself = _ended_with_its_containers(life, witnessed, deletion) and not life.killed
    if (deletion and not (by_itself and life.finished < deletion)) or life.drained:
        return "deleted"
    removed_at_once = life.deadline - (life.finished or life.sandbox_stopped) < _WATCH_DELAY
    if life.terminating and (life.restarts or (life.killed and removed_at_once)):
        return "deleted"  # The request was missed, and the kubelet has since overwritten its time.
    return "succeeded" if life.status is SUCCEEDED else "failed"


def _correction(life: Lifetime, witnessed: Witnessed, earlier: Ending, now: int) -> Ending | None:
    """Take the containers' own time if it comes after the pod was closed, as a sidecar's does."""
    if life.status not in FINISHED_STATUSES or life.finished == witnessed.finished:
        return None
    if not _ended_with_its_containers(life, witnessed, witnessed.deletion):
        return None
    if earlier.closure is REPORTED and life.finished <= earlier.end:
        return None
    # A node that comes back dates its containers' ends by its return.
    if earlier.closure is ESTIMATED and witnessed.deletion and life.finished > earlier.end:
        return None
    outcome = earlier.outcome
    if outcome == "deleted":
        outcome = _outcome(life, witnessed, witnessed.deletion)
    return Ending(REPORTED, _not_in_the_future(life.finished, now), outcome)
