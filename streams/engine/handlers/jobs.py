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
        self._resolver = JobSpecResolver(context.cluster, context.settings.scheduling, context.store.cursor)
        self.states: dict[str, JobState] = {}
        self.dirty: dict[str, JobState] = {}

    def recover(self, stored: StoredObject) -> None:
        state = self._install(stored, read_memo(stored, JobRun))
        state.recovered_until = stored.stamp

    def join(self, pod: Pod, member: Membership, created: int, *, revives: bool, edited: bool) -> JobState:
        """The job of a pod that is new or is read again. An unfinished pod `revives` a finished job."""
        context, metadata = self._context, pod.metadata
        state = self.states.get(member.key)
        if state is None or (revives and state.run.finished and context.stamp > state.recovered_until):
            run = JobRun(
                metadata.uid,
                metadata.namespace,
                member.name,
                created or self._cluster.now,
                "",
                member.workload_kind,
                member.workload,
            )
            state = self._renew(state, run, member.owner_uid) if state else self._open(member.key, run)
        run = state.run
        if not run.had_pods or run.user == run.namespace:
            state.job.user = run.user = context.user_of(metadata)
        if not run.had_pods:
            run.had_pods, run.owner_uid = True, member.owner_uid
            run.kind, run.workload = member.workload_kind, member.workload
            self._save(state)
        if 0 < created < run.submitted and run.described is None:
            state.job.created = run.submitted = created
        known = astuple(state.declared) if state.job.tasks else None
        state.declared.learn(metadata, pod.spec, member, edited=edited and not run.started)
        if astuple(state.declared) != known:
            self.resolve_spec(state)
        return state

    def note_allocation(
        self, state: JobState, allocation_state: AllocationState, was_open: bool, hours_before: float
    ) -> None:
        """Add what a pod's allocation has just shown to its run."""
        run, record = state.run, allocation_state.allocation
        if self._context.stamp <= state.recovered_until:
            return
        if not run.started or record.start < run.started:
            run.started = record.start
            self._save(state)
        if record.end is None and not record.segment:
            return
        run.gpu_hours += allocation_state.closed_gpu_hours - hours_before
        run.ended = max(run.ended, record.end or 0)
        if was_open and record.outcome == "succeeded":
            run.successes += 1
        elif was_open and (record.outcome == "failed" or record.outcome == "preempted"):
            run.trouble = record.outcome
        self._save(state)

    def note_pod_deleted(self, state: JobState, task: TaskInfo, *, seen: bool) -> None:
        """A gang whose finished members are cleaned up has not become short of them."""
        if state.job.min_available == 1 or self._context.stamp <= state.recovered_until:
            return
        if task.status is SUCCEEDED:
            departed = state.run.departed_successes
            departed[task.role] = departed.get(task.role, 0) + 1
        elif seen or not task.node_name:
            # One that vanished during a gap may well have succeeded.
            state.job.lost_member = state.run.lost_member = True
        self._save(state)

    def set_group(self, metadata: Metadata, group: PodGroup) -> None:
        state = self._declared(metadata, "PodGroup", over=group.phase is PodGroupPhase.COMPLETED)
        job = state.job
        queue = job.queue
        job.set_pod_group(group)
        # The sums are still under the old queue; `redefine` moves them.
        job.queue = queue
        job.admitted |= group.phase in _ADMITTED_PHASES
        self.resolve_spec(state)

    def unset_group(self, metadata: Metadata) -> None:
        state = self.states.get(gang_key(metadata.namespace, metadata.name))
        if state and state.job.pod_group and state.job.pod_group.uid == metadata.uid:
            state.job.unset_pod_group()
            self._after_withdrawal(state)

    def set_training(self, metadata: Metadata, kind: str, training: TrainingJob) -> None:
        state = self._declared(metadata, kind, over=training.finished)
        state.training = training
        state.run.kind = kind
        state.declared.queue = state.declared.queue or named_queue(metadata)
        self.resolve_spec(state)

    def unset_training(self, metadata: Metadata) -> None:
        state = self.states.get(gang_key(metadata.namespace, metadata.name))
        if state:
            state.training = None
            self._after_withdrawal(state)

    def resolve_spec(self, state: JobState) -> None:
        job, queue = state.job, state.job.queue
        self._resolver.resolve(job, state.declared, state.training)
        if job.queue != queue and state.run.described and not state.run.started:
            job.admitted = False
        self.dirty[job.key] = state
        self._cluster.changed_jobs[job.key] = job

    def flush(self) -> Iterable[JobInfo]:
        """Announce changes, forget the jobs of which nothing is left, and return all that changed."""
        context = self._context
        dirty, self.dirty = self.dirty, {}
        for key, state in dirty.items():
            job = state.job
            if job.min_available > 1:
                self._review_gang(state)
            if announce_changes(state, context.recorder, self._cluster.now):
                self._save(state)
            if job_terminated(job) and state.training is None:
                del self.states[key], self._cluster.jobs[key]
                self._cluster.changed_jobs[key] = job
                context.store.delete(state.stored, context.stamp)
        return (state.job for state in dirty.values())

    def announce(self, job: JobInfo) -> None:
        """Tell of a change that the scheduler made."""
        state = self.states[job.key]
        if announce_changes(state, self._context.recorder, self._cluster.now):
            self._save(state)

    def _review_gang(self, state: JobState) -> None:
        job, old = state.job, state.run
        if job.lost_member and job.ready():
            job.lost_member = old.lost_member = False
            self._save(state)
        if not (old.successes and old.started and 0 < job.count(PENDING) == job.unfinished_task_num()):
            return
        waiting, declared = job.tasks_in(PENDING), state.declared
        first = min(waiting, key=lambda task: task.created)
        came_later = first.created >= old.ended and first.created > old.started
        other_owner = all(task.owner_uid != first.owner_uid for task in job.tasks_in(SUCCEEDED))
        if not (came_later or (other_owner and job.count(SUCCEEDED) >= job.min_available)):
            return
        # One run's end and the next one's pods came in the same step, or the same list.
        for task in waiting:
            self._cluster.remove_task(task)
        announce_changes(state, self._context.recorder, self._cluster.now)
        submitted = first.created or self._cluster.now
        run = JobRun(
            first.uid, job.namespace, job.name, submitted, old.user, old.kind, old.workload, first.owner_uid
        )
        run.had_pods = True
        self._renew(state, run, first.owner_uid).declared = declared
        for task in waiting:
            self._cluster.add_task(task)

    def _after_withdrawal(self, state: JobState) -> None:
        state.declared.queue = state.job.queue
        self.resolve_spec(state)

    def _declared(self, metadata: Metadata, kind: str, *, over: bool) -> JobState:
        key = gang_key(metadata.namespace, metadata.name)
        state, created = self.states.get(key), creation_time(metadata)
        if state and not (
            state.run.finished and not over and created > max(state.run.ended, state.run.submitted)
        ):
            return state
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
        return self._renew(state, run, None) if state else self._open(key, run)

    def _open(self, key: str, run: JobRun) -> JobState:
        stored = StoredObject(RUN, key, b"{}", self._context.stamp, run)
        self._context.store.put(stored)
        return self._install(stored, run)

    def _install(self, stored: StoredObject, run: JobRun) -> JobState:
        key = stored.uid
        job = self._cluster.jobs[key] = JobInfo(key, run.name, run.namespace)
        state = self.states[key] = self.dirty[key] = JobState(job, stored, run)
        _adopt(job, run)
        job.queue = run.described[0] if run.described else job.queue
        return state

    def _renew(self, state: JobState, run: JobRun, owner_uid: str | None) -> JobState:
        """Start another run, for a pod of that owner or (None) a new declaration.

        Earlier successes count only where their own controller replaces a lost member.
        """
        job, old = state.job, state.run
        owners = {task.owner_uid for task in job.tasks_in(SUCCEEDED)} or {old.owner_uid}
        if owner_uid and owners == {owner_uid} and job.ready_task_num() < job.min_available:
            carried = Counter(task.role for task in job.tasks_in(SUCCEEDED)) + Counter(old.departed_successes)
            run.departed_successes, run.successes = dict(carried), carried.total()
        for task in list(job.tasks.values()):
            self._cluster.remove_task(task)
        admitted = job.admitted and job.pod_group is not None and owner_uid is not None
        state.run = state.stored.memo = run
        state.declared = PodDeclaredSpec()
        _adopt(job, run)
        job.admitted = admitted
        self._save(state)
        return state

    def _save(self, state: JobState) -> None:
        stored, context = state.stored, self._context
        if stored.stamp < context.stamp:
            stored.stamp = context.stamp
        context.store.changed[stored] = None


def _adopt(job: JobInfo, run: JobRun) -> None:
    job.uid, job.user, job.created = run.uid, run.user, run.submitted
    job.admitted, job.finished = run.admitted, run.finished
    job.departed_successes, job.lost_member = run.departed_successes, run.lost_member
