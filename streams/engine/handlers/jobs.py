"""Keeps each job in step with its pods, its PodGroup and its Kubeflow object."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import astuple

from streams.engine.context import Context
from streams.engine.handlers.job_run import JobRun, JobState, announce_changes
from streams.engine.handlers.job_spec import JobSpecResolver, PodDeclaredSpec
from streams.engine.store import RUN, StoredObject, read_memo
from streams.kube.identity import Membership, gang_key, named_queue
from streams.kube.kubeflow import TrainingJob
from streams.kube.readers import creation_time
from streams.kubetypes.meta import Metadata
from streams.kubetypes.pod import Pod
from streams.ledger.allocations import AllocationState
from streams.model import JobInfo, PodGroup, PodGroupPhase, TaskInfo, job_terminated
from streams.model.task import PENDING, SUCCEEDED

_ADMITTED_PHASES = (PodGroupPhase.INQUEUE, PodGroupPhase.RUNNING, PodGroupPhase.UNKNOWN)


class JobHandler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._cluster = context.cluster
        self._definitions = JobSpecResolver(
            context.cluster, context.settings.scheduling, context.facts.cursor
        )
        self.entries: dict[str, JobState] = {}
        self.unsettled: dict[str, JobState] = {}

    def recover(self, fact: StoredObject) -> None:
        entry = self._install(fact, read_memo(fact, JobRun))
        entry.counted_until = fact.stamp

    def join(self, pod: Pod, member: Membership, created: int, *, revives: bool, edited: bool) -> JobState:
        """The job of a pod that is new or is read again. An unfinished pod `revives` a finished job."""
        context, metadata = self._context, pod.metadata
        entry = self.entries.get(member.key)
        if entry is None or (revives and entry.run.finished and context.stamp > entry.counted_until):
            run = JobRun(
                metadata.uid,
                metadata.namespace,
                member.name,
                created or self._cluster.now,
                "",
                member.workload_kind,
                member.workload,
            )
            entry = self._renew(entry, run, member.owner_uid) if entry else self._open(member.key, run)
        run = entry.run
        if not run.had_pods or run.user == run.namespace:
            entry.job.user = run.user = context.user_of(metadata)
        if not run.had_pods:
            run.had_pods, run.owner_uid = True, member.owner_uid
            run.kind, run.workload = member.workload_kind, member.workload
            self._save(entry)
        if 0 < created < run.submitted and run.described is None:
            entry.job.created = run.submitted = created
        known = astuple(entry.hints) if entry.job.tasks else None
        entry.hints.learn(metadata, pod.spec, member, edited=edited and not run.started)
        if astuple(entry.hints) != known:
            self.redefine(entry)
        return entry

    def note_holding(
        self, entry: JobState, holding: AllocationState, was_open: bool, hours_before: float
    ) -> None:
        """Add what a pod's allocation has just shown to its run."""
        run, record = entry.run, holding.allocation
        if self._context.stamp <= entry.counted_until:
            return
        if not run.started or record.start < run.started:
            run.started = record.start
            self._save(entry)
        if record.end is None and not record.segment:
            return
        run.gpu_hours += holding.closed_gpu_hours - hours_before
        run.ended = max(run.ended, record.end or 0)
        if was_open and record.outcome == "succeeded":
            run.successes += 1
        elif was_open and (record.outcome == "failed" or record.outcome == "preempted"):
            run.trouble = record.outcome
        self._save(entry)

    def note_departure(self, entry: JobState, task: TaskInfo, *, seen: bool) -> None:
        """A gang whose finished members are cleaned up has not become short of them."""
        if entry.job.min_available == 1 or self._context.stamp <= entry.counted_until:
            return
        if task.status is SUCCEEDED:
            departed = entry.run.departed_successes
            departed[task.role] = departed.get(task.role, 0) + 1
        elif seen or not task.node_name:
            # One that vanished during a gap may well have succeeded.
            entry.job.lost_member = entry.run.lost_member = True
        self._save(entry)

    def set_group(self, metadata: Metadata, group: PodGroup) -> None:
        entry = self._declared(metadata, "PodGroup", over=group.phase is PodGroupPhase.COMPLETED)
        job = entry.job
        queue = job.queue
        job.set_pod_group(group)
        # The sums are still under the old queue; `redefine` moves them.
        job.queue = queue
        job.admitted |= group.phase in _ADMITTED_PHASES
        self.redefine(entry)

    def unset_group(self, metadata: Metadata) -> None:
        entry = self.entries.get(gang_key(metadata.namespace, metadata.name))
        if entry and entry.job.pod_group and entry.job.pod_group.uid == metadata.uid:
            entry.job.unset_pod_group()
            self._after_withdrawal(entry)

    def set_training(self, metadata: Metadata, kind: str, training: TrainingJob) -> None:
        entry = self._declared(metadata, kind, over=training.finished)
        entry.training = training
        entry.run.kind = kind
        entry.hints.queue = entry.hints.queue or named_queue(metadata)
        self.redefine(entry)

    def unset_training(self, metadata: Metadata) -> None:
        entry = self.entries.get(gang_key(metadata.namespace, metadata.name))
        if entry:
            entry.training = None
            self._after_withdrawal(entry)

    def redefine(self, entry: JobState) -> None:
        job, queue = entry.job, entry.job.queue
        self._definitions.define(job, entry.hints, entry.training)
        if job.queue != queue and entry.run.described and not entry.run.started:
            job.admitted = False
        self.unsettled[job.key] = entry
        self._cluster.changed_jobs[job.key] = job

    def settle(self) -> Iterable[JobInfo]:
        """Announce changes, forget the jobs of which nothing is left, and return all that changed."""
        context = self._context
        entries, self.unsettled = self.unsettled, {}
        for key, entry in entries.items():
            job = entry.job
            if job.min_available > 1:
                self._review_gang(entry)
            if announce_changes(entry, context.outbox, self._cluster.now):
                self._save(entry)
            if job_terminated(job) and entry.training is None:
                del self.entries[key], self._cluster.jobs[key]
                self._cluster.changed_jobs[key] = job
                context.facts.delete(entry.fact, context.stamp)
        return (entry.job for entry in entries.values())

    def announce(self, job: JobInfo) -> None:
        """Tell of a change that the scheduler made."""
        entry = self.entries[job.key]
        if announce_changes(entry, self._context.outbox, self._cluster.now):
            self._save(entry)

    def _review_gang(self, entry: JobState) -> None:
        job, old = entry.job, entry.run
        if job.lost_member and job.ready():
            job.lost_member = old.lost_member = False
            self._save(entry)
        if not (old.successes and old.started and 0 < job.count(PENDING) == job.unfinished_task_num()):
            return
        waiting, hints = job.tasks_in(PENDING), entry.hints
        first = min(waiting, key=lambda task: task.created)
        came_later = first.created >= old.ended and first.created > old.started
        other_owner = all(task.owner_uid != first.owner_uid for task in job.tasks_in(SUCCEEDED))
        if not (came_later or (other_owner and job.count(SUCCEEDED) >= job.min_available)):
            return
        # One run's end and the next one's pods came in the same step, or the same list.
        for task in waiting:
            self._cluster.remove_task(task)
        announce_changes(entry, self._context.outbox, self._cluster.now)
        submitted = first.created or self._cluster.now
        run = JobRun(
            first.uid, job.namespace, job.name, submitted, old.user, old.kind, old.workload, first.owner_uid
        )
        run.had_pods = True
        self._renew(entry, run, first.owner_uid).hints = hints
        for task in waiting:
            self._cluster.add_task(task)

    def _after_withdrawal(self, entry: JobState) -> None:
        entry.hints.queue = entry.job.queue
        self.redefine(entry)

    def _declared(self, metadata: Metadata, kind: str, *, over: bool) -> JobState:
        key = gang_key(metadata.namespace, metadata.name)
        entry, created = self.entries.get(key), creation_time(metadata)
        if entry and not (
            entry.run.finished and not over and created > max(entry.run.ended, entry.run.submitted)
        ):
            return entry
        user = self._context.user_of(metadata)
        run = JobRun(
            metadata.uid,
            metadata.namespace,
            metadata.name,
            created or self._cluster.now,
            user,
            kind,
            metadata.name,
        )
        return self._renew(entry, run, None) if entry else self._open(key, run)

    def _open(self, key: str, run: JobRun) -> JobState:
        fact = StoredObject(RUN, key, b"{}", self._context.stamp, run)
        self._context.facts.put(fact)
        return self._install(fact, run)

    def _install(self, fact: StoredObject, run: JobRun) -> JobState:
        key = fact.uid
        job = self._cluster.jobs[key] = JobInfo(key, run.name, run.namespace)
        entry = self.entries[key] = self.unsettled[key] = JobState(job, fact, run)
        _adopt(job, run)
        job.queue = run.described[0] if run.described else job.queue
        return entry

    def _renew(self, entry: JobState, run: JobRun, owner_uid: str | None) -> JobState:
        """Start another run, for a pod of that owner or (None) a new declaration.

        Earlier successes count only where their own controller replaces a lost member.
        """
        job, old = entry.job, entry.run
        owners = {task.owner_uid for task in job.tasks_in(SUCCEEDED)} or {old.owner_uid}
        if owner_uid and owners == {owner_uid} and job.ready_task_num() < job.min_available:
            carried = Counter(task.role for task in job.tasks_in(SUCCEEDED)) + Counter(old.departed_successes)
            run.departed_successes, run.successes = dict(carried), carried.total()
        for task in list(job.tasks.values()):
            self._cluster.remove_task(task)
        admitted = job.admitted and job.pod_group is not None and owner_uid is not None
        entry.run = entry.fact.memo = run
        entry.hints = PodDeclaredSpec()
        _adopt(job, run)
        job.admitted = admitted
        self._save(entry)
        return entry

    def _save(self, entry: JobState) -> None:
        fact, context = entry.fact, self._context
        if fact.stamp < context.stamp:
            fact.stamp = context.stamp
        context.facts.changed[fact] = None


def _adopt(job: JobInfo, run: JobRun) -> None:
    job.uid, job.user, job.created = run.uid, run.user, run.submitted
    job.admitted, job.finished = run.admitted, run.finished
    job.departed_successes, job.lost_member = run.departed_successes, run.lost_member
