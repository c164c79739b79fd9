"""Submits a job to a cluster's copy, and lets time pass there until the job starts or nothing more can happen."""

from collections.abc import Callable
from typing import NamedTuple

from streams.engine.outputs import Outputs
from streams.forecast.cost import holdings
from streams.forecast.messages import Outlook, Question, Verdict, Victim
from streams.forecast.submission import Submission
from streams.kubetypes.pod import Pod
from streams.messages.base import Mode
from streams.messages.events import Placed, Preempted, Waiting
from streams.model.resource import CARD, GPUS
from streams.scheduler.actions.enqueue_quota import excess, quota_charge
from streams.scheduler.filters.pod_affinity import must_follow_another_pod
from streams.scheduler.framework.reasons import Reason
from streams.simulator.cluster_copy import ClusterCopy
from streams.timestamps import DAY, SECOND

HORIZON = 32 * DAY
"""Far enough to see a monthly budget renewed."""

_WHATEVER_RUNS = (
    Reason.TOO_LARGE,
    Reason.QUEUE_NOT_FOUND,
    Reason.QUEUE_CLOSED,
    Reason.QUEUE_NOT_ALLOWED,
    Reason.UNSUPPORTED,
)
_FOR_ROOM = (Reason.NOT_ENOUGH_RESOURCES, Reason.NO_MATCHING_NODES, Reason.QUEUE_LIMIT)
_FOR_A_CLAIM = (Reason.VOLUME_NOT_READY, Reason.CLAIM_NOT_READY)


class _Finding(NamedTuple):
    verdict: Verdict
    reason: str = ""
    message: str = ""


def look_ahead(
    copy: ClusterCopy, mode: Mode, question: Question, out_of_time: Callable[[], bool] = lambda: False
) -> Outlook:
    """`mode` is the live scheduler's. The copy is of no use afterwards."""
    return _Lookahead(copy, question).run(mode, out_of_time)


class _Lookahead:
    def __init__(self, copy: ClusterCopy, question: Question) -> None:
        assert copy.context.scheduler
        self._copy, self._scheduler, self._as_of = copy, copy.context.scheduler, copy.now
        self._submission = Submission(copy, question)
        self._start: int | None = None
        self._wait = _Finding("unknown")
        self._victims: list[Victim] = []
        self._cleared_at = self._as_of
        """When the pods that it evicts on arrival will have stopped."""

    def run(self, mode: Mode, out_of_time: Callable[[], bool]) -> Outlook:
        self._submit()
        copy, (job, tasks) = self._copy, self._submission.find()
        # Once a pod is seen bound, its shape no longer counts the devices that it claims.
        held = holdings(copy.context, tasks)
        finding = (
            self._not_scheduled(mode)
            or self._lasting_obstacle()
            or self._over_quota()
            or self._follow(out_of_time)
        )
        starts = finding.verdict in ("now", "later")
        if self._submission.add_launcher():
            copy.step(copy.now)
            held += holdings(copy.context, self._submission.find()[1][len(held) :])
        return Outlook(
            **finding._asdict(),
            as_of=self._as_of,
            namespace=job.namespace,
            user=job.user,
            start=self._start if starts else None,
            victims=self._victims if starts else [],
            holdings=held,
        )

    def _follow(self, out_of_time: Callable[[], bool]) -> _Finding:
        self._pass_time(self._as_of + HORIZON, out_of_time)
        if self._start is None:
            return self._even_when_empty() or self._wait
        return _Finding("now") if self._start <= self._cleared_at else self._wait._replace(verdict="later")

    def _submit(self) -> None:
        copy, scheduler = self._copy, self._scheduler
        scheduler.retry_only_on_events()
        scheduler.explains = False
        # A checkpoint lacks the latest placements, and the nodes of reservations. A first cycle makes them again.
        copy.step(copy.now)
        self._pass_time(copy.now)
        scheduler.explains = True
        self._submission.submit()
        self._note(copy.step(copy.now))
        scheduler.explains = False

    def _pass_time(self, until: int, out_of_time: Callable[[], bool] = lambda: False) -> None:
        while self._start is None and (due := self._copy.next_due()) <= until and not out_of_time():
            self._note(self._copy.step(due))

    def _note(self, outputs: Outputs) -> None:
        subject, now = self._submission.subject, self._copy.now
        for event in outputs.events:
            if isinstance(event, Placed) and self._submission.owns(event.data.placements[0].uid):
                self._start = now
            elif isinstance(event, Waiting) and event.subject == subject and now == self._as_of:
                self._wait = _Finding("unknown", event.data.reason, event.data.message)
            elif isinstance(event, Preempted) and event.data.beneficiary == subject:
                nodes = self._copy.context.cluster.nodes
                tasks = [nodes[each.node].tasks[each.uid] for each in event.data.victims]
                gpus = sum(task.resreq.get(GPUS) for task in tasks) / CARD
                self._victims.append(Victim(event.subject, len(tasks), gpus))
                if now == self._as_of:
                    grace = max(task.shape.spec.termination_grace_period_seconds for task in tasks)
                    self._cleared_at = max(self._cleared_at, now + grace * SECOND)

    def _not_scheduled(self, mode: Mode) -> _Finding | None:
        if other := next((task for task in self._submission.find()[1] if not task.managed), None):
            name = other.shape.spec.scheduler_name
            return _Finding("unknown", "OtherScheduler", f"its pods are left to the scheduler {name}")
        if mode != "bind":
            return _Finding(
                "never", "NotBinding", f"slotstream runs in {mode} mode, in which it binds no pods"
            )
        if self._submission.suspended:
            return _Finding("unknown", "Suspended", "it is suspended, and has no pods until it is resumed")
        return None

    def _lasting_obstacle(self) -> _Finding | None:
        _, reason, message = self._wait
        lasts = reason in _WHATEVER_RUNS or (reason in _FOR_A_CLAIM and "does not exist" in message)
        return _Finding("never", reason, message) if lasts and self._start is None else None

    def _over_quota(self) -> _Finding | None:
        """The API server would refuse some of the gang's pods, so the scheduler would never see them."""
        job, tasks = self._submission.find()
        namespace, findings = self._copy.context.cluster.namespaces.get(job.namespace), []
        for quota in namespace.quotas.values() if namespace else ():
            own = [
                each
                for each in tasks[: job.min_available]
                if quota.covers(each.shape.spec.priority_class_name)
            ]
            for key, hard in quota.hard.items():
                wanted, left = quota_charge(own, key), max(0, hard - quota.used.get(key, 0))
                if wanted > left:
                    verdict: Verdict = "never" if wanted > hard else "unknown"
                    short = excess(key, wanted, hard if wanted > hard else left)
                    message = f"{short} in the ResourceQuota {quota.name}"
                    findings.append(_Finding(verdict, Reason.RESOURCE_QUOTA.value, message))
        return min(findings, key=lambda each: each.verdict != "never", default=None)

    def _even_when_empty(self) -> _Finding | None:
        """Return why the job would not start even if all others ended, if it would not."""
        copy = self._copy
        copy.remove(lambda pod: not (self._submission.owns(pod.metadata.uid) or _stays(pod)))
        # Room is kept for a while for the members that a gang has lost.
        self._pass_time(copy.now + 2 * copy.context.settings.scheduling.gang_timeout.ms)
        if self._start is not None:
            return None
        job, tasks = self._submission.find()
        # A job that must be near other pods has just lost them.
        if any(must_follow_another_pod(task, copy.context.cluster) for task in tasks):
            return None
        copy.step(copy.now)
        for waiter in self._scheduler.lines().get(job.queue, ()):
            if waiter.job_uid == job.uid and waiter.reason in (*_WHATEVER_RUNS, *_FOR_ROOM):
                return _Finding("never", waiter.reason, waiter.message)
        return None


def _stays(pod: Pod) -> bool:
    return any(owner.kind in ("DaemonSet", "Node") for owner in pod.metadata.owner_references)
