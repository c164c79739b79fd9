"""Keeps each job in step with its pods, its PodGroup and its Kubeflow object."""

from collections import Counter
from collections.abc import Iterable, Mapping
from sys import intern

from msgspec.structs import astuple

from streams.engine.context import Context
from streams.engine.handlers.controllers import Controllers
from streams.engine.handlers.declared import PodDeclaredSpec
from streams.engine.handlers.job_controls import ControlHandler
from streams.engine.handlers.job_events import announce_changes
from streams.engine.handlers.job_spec import JobSpecResolver
from streams.engine.handlers.job_state import JobState
from streams.engine.handlers.suspensions import Suspensions
from streams.engine.store import RUN, StoredObject, read_memo
from streams.kube.identity import (
    AUTOMATIC_GROUP,
    Membership,
    gang_key,
    job_kind_of_group,
    job_name_of_group,
    membership,
    named_queue,
)
from streams.kube.kubeflow import TrainingJob
from streams.kube.readers import creation_time
from streams.kube.workloads.sizes import pods_at_once
from streams.kube.workloads.sub_groups import mark_sub_group
from streams.kube.workloads.table import JOB
from streams.kubetypes.controllers import BatchJob
from streams.kubetypes.meta import KubeObject, Metadata
from streams.kubetypes.pod import Pod
from streams.ledger.allocations import AllocationState
from streams.model import JobInfo, PodGroup, PodGroupPhase, QueueInfo, TaskInfo, job_terminated
from streams.model.job_run import JobRun
from streams.model.task import ALLOCATED_STATUSES, PENDING, SUCCEEDED

_ADMITTED_PHASES = (PodGroupPhase.INQUEUE, PodGroupPhase.RUNNING, PodGroupPhase.UNKNOWN)


class JobHandler:
    """Creates and forgets jobs, starts their runs, and records in each run what its pods did."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cluster = context.cluster
        self._controllers = Controllers(context.cluster)
        self._suspensions = Suspensions(context, self._controllers)
        self._controls = ControlHandler(context)
        self.resolver = JobSpecResolver(context, self._controllers)
        self._following: dict[str, PodGroup] = {}
        """By job key, the PodGroups that stand for a job only while it has pods."""
        self._awaiting_group: dict[str, JobState] = {}
        self.states: dict[str, JobState] = {}
        self.dirty: dict[str, JobState] = {}
        """The jobs that have changed since the last `flush`."""

    def recover(self, stored: StoredObject) -> None:
        """Rebuild a job from its stored run. Its pods and objects are recovered afterwards."""
        run: JobRun = read_memo(stored, JobRun)
        # Decoding gives each run its own copy of these.
        run.namespace, run.user, run.kind = intern(run.namespace), intern(run.user), intern(run.kind)
        run.workload = run.name if run.workload == run.name else run.workload
        state = self._track(stored, run)
        state.recovered_until = stored.stamp
        state.job.admitted = run.announced_admission
        if run.announced:
            state.job.queue = run.announced.queue

    def adopt(self, stored: StoredObject, run: JobRun) -> bool:
        """Take on another engine's record of a run. Return False if that is of another run."""
        job = self.states[stored.uid].job
        if job.run.uid != run.uid:
            return False
        job.run = stored.memo = run
        job.admitted = run.announced_admission
        return True

    def membership(self, pod: Pod, created: int) -> Membership:
        """Work out a pod's job, and mark the pod with its subgroup if it has one."""
        member = membership(pod.metadata, created, pod.spec)
        self._controllers.bill_to_top_owner(member, pod.metadata.namespace)
        state = self.states.get(member.key) if member.group else None
        group = (state and state.job.pod_group) or self._following.get(member.key)
        if group and group.sub_groups:
            mark_sub_group(pod, member.key, group.sub_groups, self.resolver.hyper_nodes)
        return member

    def join(self, pod: Pod, member: Membership, created: int, *, unfinished: bool, edited: bool) -> JobState:
        """Find or create a pod's job, and merge in what the pod declares.

        An `unfinished` pod of a finished job starts a new run.
        """
        context, metadata = self._context, pod.metadata
        state = self.states.get(member.key)
        if state is None or (unfinished and state.job.finished and context.stamp > state.recovered_until):
            run = JobRun(
                metadata.uid,
                metadata.namespace,
                state.job.name if state else member.name,
                created or self._cluster.now,
                "",
                member.workload_kind,
                member.workload,
            )
            state = self._restart(state, run, member.owner_uid) if state else self._create(member.key, run)
        run = state.job.run
        if state.job.pod_group is None and member.key in self._following:
            self._attach(state, self._following[member.key])
        # The namespace's name is the user only until a pod names one.
        if not run.had_pods or run.user == run.namespace:
            run.user = context.user_of(metadata)
        if not run.had_pods:
            run.had_pods, run.owner_uid = True, member.owner_uid
            run.kind, run.workload = member.workload_kind, member.workload
            self._save(state)
        if 0 < created < run.submitted and run.announced is None:
            run.submitted = created
        before = astuple(state.declared) if state.job.tasks else None
        state.declared.merge(metadata, pod.spec, member, edited=edited and not run.started)
        if astuple(state.declared) != before:
            self.resolve_spec(state)
        return state

    def note_allocation(
        self, state: JobState, allocation_state: AllocationState, was_open: bool, hours_before: float
    ) -> None:
        """Add a change in a pod's allocation to its run's start, end, GPU-hours and outcome."""
        run, record = state.job.run, allocation_state.allocation
        if self._context.stamp <= state.recovered_until:
            return
        if not run.started or record.start < run.started:
            run.started = record.start
            self._save(state)
        if record.end is None and not record.segment:
            if run.failure == "preempted" and record.start >= run.ended:
                run.failure = ""  # The run has come back, so the preemption is not what ends it.
                self._save(state)
            return
        run.gpu_hours += allocation_state.closed_gpu_hours - hours_before
        run.ended = max(run.ended, record.end or 0)
        if was_open and record.outcome == "succeeded":
            run.successes += 1
        elif was_open and (record.outcome == "failed" or record.outcome == "preempted"):
            run.failure = record.outcome
        self._save(state)

    def note_pod_deleted(self, state: JobState, task: TaskInfo, *, seen: bool) -> None:
        """Record that a gang has lost a member, unless it had succeeded. `seen` is false after a watch gap."""
        if state.job.min_available == 1 or self._context.stamp <= state.recovered_until:
            return
        run = state.job.run
        if task.status is SUCCEEDED:
            run.departed_successes[task.role] = run.departed_successes.get(task.role, 0) + 1
        elif seen or not task.node_name:
            # A bound pod that vanished during a gap may well have succeeded, so it does not count as lost.
            run.lost_member = True
        self._save(state)

    def set_group(self, key: str, metadata: Metadata, group: PodGroup) -> None:
        if group.follows_pods:
            self._following[key] = group
            self.resolver.volcano_makes_groups |= group.name.startswith(AUTOMATIC_GROUP)
            state = self.states.get(key)
        else:
            finished = group.phase is PodGroupPhase.COMPLETED
            kind = job_kind_of_group(metadata)
            state = self._job_declared_by(metadata, kind, job_name_of_group(metadata), finished=finished)
        if state:
            self._attach(state, group)

    def unset_group(self, key: str, metadata: Metadata) -> None:
        self._following.pop(key, None)
        state = self.states.get(key)
        if state and state.job.pod_group and state.job.pod_group.uid == metadata.uid:
            state.job.unset_pod_group()
            self._resolve_in_same_queue(state)

    def controller_changed(self, kind: str, found: KubeObject, *, deleted: bool) -> list[JobInfo]:
        """Update the jobs that depend on an object of the table of workloads. Return those that it held up."""
        self._suspensions.changed(kind, found, deleted=deleted)
        states = [self.states[key] for key in self._controllers.changed(kind, found, deleted=deleted)]
        held_up = [state.job for state in states if state.job.blocker]
        for state in states:
            self.resolve_spec(state)
        return held_up

    def set_bumps(self, annotations: Mapping[str, str]) -> None:
        if namespaces := self._controls.read_bumps(annotations):
            self.dirty |= {key: each for key, each in self.states.items() if each.job.namespace in namespaces}

    def note_rights(self, may_not_suspend: list[str]) -> None:
        if list(self.resolver.may_not_suspend) != may_not_suspend:
            self.resolver.may_not_suspend = may_not_suspend
            self.resolve_all()

    def resolve_all(self) -> None:
        for state in self.states.values():
            self.resolve_spec(state)

    def set_training(self, metadata: Metadata, kind: str, training: TrainingJob) -> None:
        state = self._job_declared_by(metadata, kind, metadata.name, finished=training.finished)
        state.training = training
        state.job.run.kind = kind
        state.declared.queue = state.declared.queue or named_queue(metadata)
        self.resolve_spec(state)

    def unset_training(self, metadata: Metadata) -> None:
        state = self.states.get(gang_key(metadata.namespace, metadata.name))
        if state:
            state.training = None
            self._resolve_in_same_queue(state)

    def resolve_spec(self, state: JobState) -> None:
        """Work out the job's spec again. One that changes queue before it starts must be admitted anew."""
        job, queue = state.job, state.job.queue
        self.resolver.resolve(state)
        if state.group_due:
            self._awaiting_group[job.key] = state
        if job.externally_managed and job.queue not in self._cluster.queues:
            # Kueue keeps this queue's limits. Here it is only a name to bill by and to order jobs in.
            self._cluster.queues[job.queue] = QueueInfo(job.queue)
            if self._context.scheduler:
                self._context.scheduler.queues_changed()
        if job.queue != queue and job.run.announced and not job.run.started:
            job.admitted = False
        self.dirty[job.key] = state
        self._cluster.changed_jobs[job.key] = job

    def flush(self) -> Iterable[JobInfo]:
        """Announce changes, forget the jobs of which nothing is left, and return all that changed."""
        context = self._context
        for key, state in list(self._awaiting_group.items()):
            if state.group_due <= self._cluster.now:
                del self._awaiting_group[key]
                if state.group_due and self.states.get(key) is state:
                    self.resolve_spec(state)
        dirty, self.dirty = self.dirty, {}
        for key, state in dirty.items():
            job = state.job
            if state.declared.controller or state.declared.owning_pod:
                self._follow_pods(state)
            if job.min_available > 1:
                if job.lost_member and job.ready():
                    job.run.lost_member = False
                    self._save(state)
                if not state.expects_pods:
                    self._split_off_next_run(state)
            announced = announce_changes(state, context.recorder, self._cluster.now)
            if self._controls.review(state) or announced:
                self._save(state)
            if job.pod_group and job.pod_group.follows_pods and not (job.tasks or state.expects_pods):
                job.unset_pod_group()
            if job_terminated(job) and state.training is None and not state.expects_pods:
                del self.states[key], self._cluster.jobs[key]
                self._controllers.forget(key)
                self._cluster.changed_jobs[key] = job
                context.store.delete(state.stored, context.stamp)
        self._suspensions.resume_due()
        return (state.job for state in dirty.values())

    def announce(self, job: JobInfo) -> None:
        """Publish the events for a change that the scheduler made."""
        state = self.states[job.key]
        if announce_changes(state, self._context.recorder, self._cluster.now):
            self._save(state)

    def _attach(self, state: JobState, group: PodGroup) -> None:
        job = state.job
        job.pod_group, job.min_by_role = group, group.min_by_role
        job.admitted |= group.phase in _ADMITTED_PHASES
        self.resolve_spec(state)

    def _follow_pods(self, state: JobState) -> None:
        """Update what depends on which pods a controller has made so far, and on whether they run."""
        job, declared = state.job, state.declared
        if owner := job.tasks.get(declared.owning_pod):
            owner.is_leader = True
        if state.batch_job:
            if state.wave_size > 1 and not ALLOCATED_STATUSES & job.task_status_index.keys():
                self._begin_wave(state, state.batch_job)
        elif declared.controller and job.tasks and not _is_plain_job(state):
            self.resolver.resolve(state)

    def _begin_wave(self, state: JobState, found: BatchJob) -> None:
        """Have a Job's next pods start together, although earlier ones have succeeded or fewer are left."""
        job, completions = state.job, found.spec.completions
        # A gang that is larger than the Job has other owners too, whose pods the Job's count does not cover.
        if completions is None or state.wave_size > pods_at_once(found.spec):
            return
        done = job.count(SUCCEEDED) + sum(job.departed_successes.values())
        left = completions - max(done, found.status.succeeded)
        if left > 0:
            job.earlier_successes, state.last_wave = done, left
            job.min_available = min(state.wave_size, left)

    def _split_off_next_run(self, state: JobState) -> None:
        """Start a new run for a gang's pending pods, if they arrived together with the end of the last one.

        Within one step or one list the gang is never seen finished, so `join` put them in the old run.
        """
        job, old = state.job, state.job.run
        if not (old.successes and old.started and 0 < job.count(PENDING) == job.unfinished_task_num()):
            return
        waiting, declared = job.tasks_in(PENDING), state.declared
        first = min(waiting, key=lambda task: task.created)
        came_later = first.created >= old.ended and first.created > old.started
        other_owner = all(task.owner_uid != first.owner_uid for task in job.tasks_in(SUCCEEDED))
        if not (came_later or (other_owner and job.count(SUCCEEDED) >= job.min_available)):
            return
        for task in waiting:
            self._cluster.remove_task(task)
        announce_changes(state, self._context.recorder, self._cluster.now)
        submitted = first.created or self._cluster.now
        run = JobRun(
            first.uid, job.namespace, job.name, submitted, old.user, old.kind, old.workload, first.owner_uid
        )
        run.had_pods = True
        self._restart(state, run, first.owner_uid).declared = declared
        for task in waiting:
            self._cluster.add_task(task)

    def _resolve_in_same_queue(self, state: JobState) -> None:
        """Resolve a job whose PodGroup or Kubeflow object has gone. It stays in the queue that this named."""
        state.declared.queue = state.job.queue
        self.resolve_spec(state)

    def _job_declared_by(self, metadata: Metadata, kind: str, name: str, *, finished: bool) -> JobState:
        """Find or create the job of a PodGroup or Kubeflow object. One made after its end starts a new run."""
        key = gang_key(metadata.namespace, metadata.name)
        state, created = self.states.get(key), creation_time(metadata)
        if state:
            old = state.job.run
            if finished or not old.finished or created <= max(old.ended, old.submitted):
                return state
        run = JobRun(
            metadata.uid,
            metadata.namespace,
            name,
            created or self._cluster.now,
            self._context.user_of(metadata),
            kind,
            name,
        )
        return self._restart(state, run, None) if state else self._create(key, run)

    def _create(self, key: str, run: JobRun) -> JobState:
        stored = StoredObject(RUN, key, b"{}", self._context.stamp, run)
        self._context.store.put(stored)
        return self._track(stored, run)

    def _track(self, stored: StoredObject, run: JobRun) -> JobState:
        key = stored.uid
        job = self._cluster.jobs[key] = JobInfo(key, run=run)
        state = self.states[key] = self.dirty[key] = JobState(job, stored)
        return state

    def _restart(self, state: JobState, run: JobRun, owner_uid: str | None) -> JobState:
        """Replace the job's run, for a pod of that owner or (None) for a new PodGroup or Kubeflow object.

        Earlier successes count only where their own controller replaces a lost member.
        """
        job, old = state.job, state.job.run
        owners = {task.owner_uid for task in job.tasks_in(SUCCEEDED)} or {old.owner_uid}
        if owner_uid and owners == {owner_uid} and job.ready_task_num() < job.min_available:
            carried = Counter(task.role for task in job.tasks_in(SUCCEEDED)) + Counter(old.departed_successes)
            run.departed_successes, run.successes = dict(carried), carried.total()
        for task in list(job.tasks.values()):
            self._cluster.remove_task(task)
        job.run = state.stored.memo = run
        job.admitted = job.admitted and job.pod_group is not None and owner_uid is not None
        state.declared = PodDeclaredSpec()
        job.earlier_successes = state.last_wave = 0
        self._save(state)
        return state

    def _save(self, state: JobState) -> None:
        """Have the next checkpoint write the run."""
        stored, context = state.stored, self._context
        if stored.stamp < context.stamp:
            stored.stamp = context.stamp
        context.store.changed[stored] = None


def _is_plain_job(state: JobState) -> bool:
    """Whether it is a batch Job and nothing more, so that its spec does not depend on which pods it has."""
    job, controller = state.job, state.declared.controller
    return (
        controller is not None
        and controller[0] == JOB.name
        and job.min_available == 1
        and not (job.pod_group or job.whole or job.blocker or job.externally_managed or state.training)
    )
