"""Puts the scheduler together and runs its cycle, which looks only at the jobs that an event concerns."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeVar

from streams.kube.gpu import GpuCatalog
from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject
from streams.messages.frames import UsageSnapshot
from streams.messages.records import Allocation, Waiter
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import PENDING, PIPELINED
from streams.scheduler.actions.defragment import Defragmenter
from streams.scheduler.actions.enqueue import Enqueue
from streams.scheduler.actions.evict import Evictor
from streams.scheduler.actions.reclaim_idle import IdleReclaimer
from streams.scheduler.actions.reserve import Reserver
from streams.scheduler.admission import Admission
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.binding.deadlines import Deadlines, IdleClocks, Moves
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.commit import CycleDecisions
from streams.scheduler.devices.tracker import KINDS as DEVICE_KINDS
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import exceeds_a_capability
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.session import Session
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.hints import Retry, Waker
from streams.scheduler.pending.iterator import FairIterator
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.placement.like_pods import LikePods
from streams.scheduler.plugins.registry import BUILT_IN, build_plugins
from streams.scheduler.plugins.rejections import RejectingNodes
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.enforcement import Enforcer
from streams.scheduler.preemption.idleness import IdleHolders
from streams.scheduler.preemption.maintenance import Maintenance
from streams.scheduler.preemption.stuck import StuckPods
from streams.scheduler.preemption.thrashing import Thrashing
from streams.scheduler.preemption.time_limits import TimeLimits
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.collection import Collections
from streams.scheduler.reservation.crowding import Crowding
from streams.scheduler.reservation.heads import HeadFirstGangs
from streams.scheduler.reservation.moves import MoveHolds
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.replacements import ReplacementReservation, Replacements
from streams.scheduler.reservation.reservations import Reservation, Reservations
from streams.scheduler.schedule_one import ScheduleOne
from streams.scheduler.status.pending_reporter import PendingReporter
from streams.scheduler.status.updater import StatusUpdater
from streams.settings.billing import BillingRules
from streams.settings.scheduling import SchedulingSettings

T = TypeVar("T")

# Room that a cycle itself frees, by evicting or by ending a reservation, is offered in a further pass.
_PASSES = 4
_SECOND_CHANCES = 32
_MAKING_ROOM = frozenset(("preempt", "reclaim", "defragment"))
_EVENT_OF_KIND = {
    "Queue": ClusterEvent.QUEUE_CHANGED,
    "ResourceQuota": ClusterEvent.QUOTA_CHANGED,
    **dict.fromkeys(
        (
            "PersistentVolume",
            "PersistentVolumeClaim",
            "StorageClass",
            "CSIDriver",
            "CSINode",
            "CSIStorageCapacity",
        ),
        ClusterEvent.STORAGE_CHANGED,
    ),
}


class Scheduler:
    def __init__(
        self,
        cluster: ClusterInfo,
        settings: SchedulingSettings,
        gpus: GpuCatalog,
        recorder: EventRecorder,
        billing: BillingRules,
    ) -> None:
        """Raises InvalidInputError, naming the key, if the policy cannot be built."""
        self._cluster = cluster
        table = self._table = NodeTable()
        cluster.node_watchers.append(table)
        policy = self._policy = Policy(cluster)
        wakeups = self._wakeups = Wakeups(cluster)
        fits = self._fits = FitCache(cluster, table, policy, gpus, binding=recorder.binding)
        queues = self.queues = Entitlement(
            cluster, table, fits.large_enough, fits.demand, reclaims="reclaim" in settings.actions
        )
        self.session = Session(
            cluster, settings, gpus, table, policy, fits, queues, wakeups, recorder, billing
        )
        tiers = build_plugins(self.session)
        self.rejecting_nodes = RejectingNodes(cluster, table, recorder)
        heads = HeadFirstGangs(fits, queues, wakeups, settings.gang_timeout.ms)
        moves = self._moves = MoveHolds(
            fits, queues, wakeups, timeout=settings.gang_timeout.ms, cooldown=settings.defragment.cooldown.ms
        )
        self.idle_holders = IdleHolders(
            settings.idle_reclaim, cluster, queues, recorder, wakeups, settings.gang_timeout.ms
        )
        self._devices = fits.devices.tracker
        assumed = self.assumed = AssumeCache(fits, recorder, wakeups, settings.decision_timeout.ms)
        eligibility = EvictionEligibility(cluster, assumed, wakeups, settings.min_run_time.ms)
        enforcer = self._enforcer = Enforcer(cluster, assumed, eligibility, recorder)
        self._maintenance = Maintenance(fits, recorder, wakeups, enforcer)
        self._time_limits = TimeLimits(cluster, enforcer, wakeups, settings.time_limit_warning.ms)
        own = {
            "rejections": self.rejecting_nodes.hooks,
            "heads": heads.hooks,
            "moves": moves.hooks,
            "devices": Hooks(node_rule=fits.devices.node_rule),
            "maintenance": self._maintenance.hooks,
            "users": Hooks(allocatable=queues.over_user_limit),
        }
        policy.register([*tiers, own])

        pending = self._pending = SchedulingQueue(table, policy, wakeups)
        reservations = self._reservations = Reservations(fits, queues, wakeups)
        replacements = self._replacements = Replacements(cluster, table, wakeups)
        planner = ReservationPlanner(fits, settings.reservation.timeout.ms)
        timeouts = self._timeouts = TimeoutEvictor(
            fits, assumed, eligibility, wakeups, settings.gang_timeout.ms
        )
        self._stuck = StuckPods(cluster, assumed, wakeups, settings.gang_timeout.ms)
        self._thrashing = Thrashing(cluster, wakeups, settings.min_run_time.ms)
        evictor = Evictor(settings.actions, fits, queues, eligibility, self._thrashing, wakeups)
        self._reserver = Reserver(settings, fits, reservations, planner, wakeups)
        self._decisions = CycleDecisions(fits, assumed, wakeups)
        self._statuses = StatusUpdater(cluster, queues, recorder, wakeups)
        self._reporter = PendingReporter(
            fits=fits,
            queues=queues,
            pending=pending,
            reservations=reservations,
            planner=planner,
            statuses=self._statuses,
            recorder=recorder,
            wakeups=wakeups,
            no_eviction=evictor.verdict,
        )
        self._admission = Admission(
            fits=fits,
            queues=queues,
            wakeups=wakeups,
            pending=pending,
            enqueue=Enqueue(cluster, settings, queues, policy, wakeups),
            assumed=assumed,
            reservations=reservations,
            replacements=replacements,
            heads=heads,
            timeouts=timeouts,
            stuck=self._stuck,
            moves=moves,
            idle_holders=self.idle_holders,
            reporter=self._reporter,
        )
        collections, self._defragmenter = Collections(fits, reservations), None
        if "defragment" in settings.actions:
            self._defragmenter = Defragmenter(
                settings=settings.defragment,
                fits=fits,
                queues=queues,
                wakeups=wakeups,
                pending=pending,
                eligibility=eligibility,
                reservations=reservations,
                planner=planner,
                holds=moves,
                collections=collections,
                crowding=Crowding(settings.defragment, fits, reservations, moves),
                would_restart=self._admission.would_restart,
            )
        self._schedule_one = ScheduleOne(
            fits=fits,
            queues=queues,
            wakeups=wakeups,
            pending=pending,
            decisions=self._decisions,
            back_off=assumed.back_off,
            reservations=reservations,
            replacements=replacements,
            heads=heads,
            reserver=self._reserver,
            moves=moves,
            collections=collections,
            idle_reclaimer=IdleReclaimer(fits, self.idle_holders, eligibility, wakeups),
            defragmenter=self._defragmenter,
            evictor=evictor,
            timeouts=timeouts,
            like_pods=LikePods(fits),
            backfills="backfill" in settings.actions,
            periodic_retry=ClusterEvent.RETRY_DUE if recorder.binding else None,
        )
        if any(name not in BUILT_IN for tier in tiers for name in tier):
            self._schedule_one.periodic_retry = ClusterEvent.PLUGINS_MAY_DIFFER
        queues.cannot_run = self._pods_that_cannot_run
        self._shares_of_generation = -1
        makes_room = settings.idle_reclaim.enabled or not _MAKING_ROOM.isdisjoint(settings.actions)
        self._waker = Waker(wakeups, pending, table, self._schedule_one.may_make_room if makes_room else None)
        self._layout = table.layout
        self._renewal_due = False
        self._timed_tree: QueueTree | None = None
        self._earlier_reservations: dict[str, int] = {}
        self._earlier_nominations: dict[str, str] = {}
        self._admitted: list[JobInfo] = []
        self.explains = True
        """Whether `waiting` events are made. A simulation has no reader for them."""

    @property
    def waiting_jobs(self) -> int:
        return self._reporter.count

    @property
    def next_deadline(self) -> int | None:
        """When a cycle is next due, even if nothing happens until then."""
        if self._wakeups.events:
            self._waker.requeue()
        return 0 if Retry.ALL in self._waker.due else self._wakeups.next_deadline

    def retry_only_on_events(self) -> None:
        """Drop bind mode's retry of every waiting job each minute, which over months of virtual time is dear."""
        if self._schedule_one.periodic_retry is ClusterEvent.RETRY_DUE:
            self._schedule_one.periodic_retry = None

    def lines(self) -> dict[str, list[Waiter]]:
        """Return each queue's first waiting jobs. Call it right after a cycle, while the requests are current."""
        return self._reporter.lines()

    @property
    def pending(self) -> SchedulingQueue:
        return self._pending

    @property
    def maintained_nodes(self) -> set[str]:
        """The nodes whose maintenance has yet to end."""
        return set(self._fits.maintenance.by_node)

    def reserved_gpus(self) -> dict[str, int]:
        """Return the nodes on which room is kept for some job, each with the GPUs that are kept."""
        table, kept = self._table, Counter[str]()
        held: list[Reservation | ReplacementReservation] = [
            *self._reservations.held,
            *self._schedule_one.collections.of(self._reservations.held),
            *self._replacements.reservations(),
            *self._admission.heads.reservations(ahead_of=None),
        ]
        for each in held:
            for row, gpus in zip(
                each.rows.tolist(), each.claims[:, table.column(GPUS)].tolist(), strict=True
            ):
                if node := table.nodes[row]:
                    kept[node.name] += gpus
        for move in self._moves.saved.under_way.values():
            kept[move.node] += move.charge.get(GPUS, 0)
        for node in (table.nodes[row] for row in sorted(table.releasing_rows)):
            if node and node.pipelined_tasks:
                kept[node.name] += node.pipelined.get(GPUS)
        return kept

    def history(self, queue: str) -> dict[str, Any]:
        return {key: value for hook in self._policy.history_hooks for key, value in hook(queue).items()}

    def jobs_changed(self, jobs: Iterable[JobInfo]) -> None:
        changed = self._wakeups.jobs
        for job in jobs:
            # A job may be deleted and made again between two cycles.
            if (namesake := changed.get(job.key, job)) is not job:
                self._reservations.release(namesake)
            changed[job.key] = job

    def pod_deleted(self, task: TaskInfo) -> None:
        self.assumed.forget(task)
        for each in (self._stuck, self._enforcer, self._time_limits, self._maintenance):
            each.forget(task)
        self._replacements.note_deletion(task)

    def node_changed(self, node: NodeInfo) -> None:
        self._maintenance.node_changed(node)
        if self._devices.active:
            self._devices.node_changed(node)
        self._table.node_changed(node)
        self.queues.refresh()
        self._wakeups.post(ClusterEvent.NODE_CHANGED)

    def queues_changed(self) -> None:
        self.queues.queues_changed()
        self._wakeups.post(ClusterEvent.QUEUE_CHANGED)

    def available_kinds_changed(self) -> None:
        self._wakeups.post(ClusterEvent.PROTECTION_ENDED)

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        self._wakeups.generation += 1
        for hook in self._policy.object_changed_hooks:
            hook(kind, found)
        if kind.name in DEVICE_KINDS:
            self._devices.object_changed(kind.name, found)
            self._wakeups.post(ClusterEvent.TICK)
        if kind.kind == "Queue":
            self.queues.queues_changed()
        elif kind.kind == "PodDisruptionBudget":
            self._maintenance.retry()
            self._time_limits.retry()
        if kind.kind in _EVENT_OF_KIND:
            self._wakeups.post(_EVENT_OF_KIND[kind.kind])

    def note_usage(self, snapshot: UsageSnapshot) -> None:
        for hook in self._policy.usage_hooks:
            hook(snapshot)

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        for hook in self._policy.allocation_hooks:
            hook(before, record)

    def deadlines(self) -> Deadlines:
        back_off, held = self.assumed.back_off, self._reservations.held
        return Deadlines(
            short_gangs=self._timeouts.deadlines,
            evicted_gangs=self._timeouts.evicted,
            reservations=self._earlier_reservations or {each.job.key: each.since for each in held},
            nominations=self._earlier_nominations or self._nominations(),
            refused_bindings=back_off.refused,
            spared_pods=back_off.spared,
            terminating_pods=self._stuck.deadlines,
            evictions=self.assumed.evictions(),
            warned_pods=self._time_limits.warned,
            gains=self._thrashing.gains,
            moves=self._moves.saved if self._moves.saved != Moves() else None,
            idle=self.idle_holders.saved if self.idle_holders.saved != IdleClocks() else None,
        )

    def _nominations(self) -> dict[str, str]:
        nodes = self._cluster.nodes.values() if self._fits.binding else ()
        tasks = (task for node in nodes if node.pipelined_tasks for task in node.tasks.values())
        return {task.uid: task.node_name for task in tasks if task.status is PIPELINED}

    def restore(self, saved: Deadlines, pod_uids: Container[str]) -> None:
        """Take up an earlier engine's deadlines, for the jobs and pods that still exist."""
        back_off, jobs = self.assumed.back_off, self._cluster.jobs
        self._timeouts.deadlines = _only(saved.short_gangs, jobs)
        self._timeouts.evicted = _only(saved.evicted_gangs, jobs)
        self._earlier_reservations = saved.reservations
        self._earlier_nominations = _only(saved.nominations, pod_uids)
        back_off.refused = _only(saved.refused_bindings, pod_uids)
        back_off.spared = _only(saved.spared_pods, pod_uids)
        self._stuck.deadlines = _only(saved.terminating_pods, pod_uids)
        self._time_limits.warned = _only(saved.warned_pods, pod_uids)
        self.assumed.drop_all()
        self.assumed.restore_evictions(saved.evictions)
        self._thrashing.gains = saved.gains
        self._moves.saved = saved.moves or Moves()
        self.idle_holders.saved = saved.idle or IdleClocks()

    def start_epoch(self) -> None:
        self.assumed.drop_all()
        self._statuses.start_over()
        self._wakeups.jobs.update(self._cluster.jobs)

    def skip_cycle(self) -> None:
        """Let go of what has gathered for a cycle, as a standby must. Before its first one, every job is requeued."""
        if self._devices.active:
            self._catch_up_with_devices()
        self._apply_max_times()
        self._wakeups.fire_timers()
        jobs, self._wakeups.jobs = self._wakeups.jobs, {}
        for job in jobs.values():
            if self._cluster.jobs.get(job.key) is job:
                self._replacements.review(job)
            else:
                self._admission.track(job)
                self._admission.requeue(job)
        self._waker.requeue()
        self._waker.due = {Retry.ALL: []}

    def admit(self) -> list[JobInfo]:
        """Begin a cycle: requeue the jobs that have changed, and return those that are newly admitted."""
        if self._devices.active:
            self._catch_up_with_devices()
        self._apply_max_times()
        for node in self._maintenance.begin_cycle():
            self.node_changed(node)
        for hook in self._policy.cycle_begins_hooks:
            hook()
        if self._table.layout != self._layout:
            self._layout = self._table.layout
            for reservation in list(self._reservations.held):
                self._reservations.release(reservation.job)
        # Twice, because requeueing a job can set a timer that is due at once.
        for _ in range(2):
            self._wakeups.fire_timers()
            self._requeue_changed()
        admitted, self._admitted = self._admitted, []
        return admitted

    def cycle(self) -> None:
        """Try the active requests in order, and publish what was decided."""
        if self._shares_of_generation != self._wakeups.generation:
            self._shares_of_generation = self._wakeups.generation
            self.queues.refresh()
        if self._earlier_nominations:
            self._resume_nominations()
        if self._earlier_reservations:
            self._resume_reservations()
        self._schedule_one.begin_cycle()
        self._moves.review()
        self.idle_holders.review()
        if self._defragmenter:
            self._defragmenter.review_collections()
        some_untried = True
        for _ in range(_PASSES):
            if some_untried and self._pending.unschedulable:
                self._wakeups.post(ClusterEvent.STATE_CHANGED)
            self._activate()
            if not self._pending.active and self._renewal_due:
                self._renewal_due = False
                self._reserver.renew(self._pending, multi_node=False)
                self._activate()
            if not self._pending.active:
                break
            some_untried = self._run_pass()
        self._decisions.publish()
        self._maintenance.enforce()
        self._time_limits.enforce()
        if self._defragmenter:
            self._defragmenter.watch_reservations()
        self._requeue_changed()
        if self.explains:
            self._reporter.report()
        self._statuses.send()

    def _apply_max_times(self) -> None:
        if self._timed_tree is not self.queues.tree:
            self._timed_tree = self.queues.tree
            self._cluster.set_max_times(self._timed_tree.max_times())

    def _resume_nominations(self) -> None:
        """Do this first of all, or a job could lose the room that it has evicted for."""
        earlier, self._earlier_nominations = self._earlier_nominations, {}
        for request in [each for requests in self._pending.requests.values() for each in requests]:
            tasks = (task for task in request.tasks if task.uid in earlier and task.status is PENDING)
            if nodes := {task: earlier[task.uid] for task in tasks}:
                self._schedule_one.pipeline_again(request, nodes)
        self._requeue_changed()

    def _resume_reservations(self) -> None:
        """Do this before any job is tried, or a small one would take the room that had been gathered."""
        earlier, self._earlier_reservations = self._earlier_reservations, {}
        for key, since in earlier.items():
            requests = (each for each in self._pending.requests.get(key, ()) if not each.pipelined)
            if request := next((each for each in requests if each.is_large or each.is_repair), None):
                self._reserver.resume(request, since)
        self._requeue_changed()

    def _catch_up_with_devices(self) -> None:
        changes, wakeups, row_of = self._devices.catch_up(), self._wakeups, self._table.row_of
        for node in changes.nodes:
            self.node_changed(node)
        if rows := sorted(row_of[name] for name in changes.freed if name in row_of):
            wakeups.post(ClusterEvent.ROOM_GAINED, rows)
        for job in changes.jobs:
            wakeups.requeue(job)
        for _, until in self._devices.unaccounted.values():
            wakeups.post_at(ClusterEvent.TICK, until)

    def _pods_that_cannot_run(self) -> Iterator[TaskInfo]:
        """Yield the pending pods of blocked jobs, of users at their limit, and of gangs that are too large."""
        pending = self._pending
        jobs = [job for key, (job, _) in pending.blocked.items() if key not in pending.requests]
        for equivalents in pending.classes.values():
            sample = equivalents.sample
            if sample.pipelined:
                continue
            too_large = sample.is_gang and self._schedule_one.unresolvable(equivalents)
            charge = sample.charge(self._fits)
            if (
                too_large
                or exceeds_a_capability(self.queues, sample.job, charge, sample.shapes)
                or (sample.limited_as and self.queues.over_user_limit(sample.job, charge, future=True))
            ):
                entries = (entry for each in equivalents.sub_queues.values() for entry in each.current())
                yield from (
                    task for *_, request in entries for task in request.tasks if self._is_pending(task)
                )
        yield from (task for job in jobs for task in job.tasks_in(PENDING) if self._is_pending(task))

    def _is_pending(self, task: TaskInfo) -> bool:
        """Between cycles, a request may hold a task that has since been replaced."""
        job = self._cluster.jobs.get(task.job)
        return task.status is PENDING and task.managed and job is not None and job.tasks.get(task.uid) is task

    def _run_pass(self) -> bool:
        """Try every active request. Return whether some were set aside untried, as their room had gone."""
        wakeups, some_untried = self._wakeups, False
        order, second_chances = FairIterator(self._pending, self.queues, self._fits), Counter[int]()
        while request := order.next():
            if (claimant := order.claimant_against(request)) and self._schedule_one.would_start(request):
                request = claimant
            if self._policy.validate(request.job):
                wakeups.requeue(request.job)
            elif self._schedule_one.run(request) and (deactivated := self._pending.deactivate_without_room()):
                some_untried = True
                order.note_deactivated(deactivated)
            if wakeups.jobs or wakeups.events:
                self._requeue_changed()
                # Without a limit, jobs that take reservations from one another could keep a pass going.
                if Retry.LARGE in self._waker.due and second_chances[wakeups.generation] < _SECOND_CHANCES:
                    second_chances[wakeups.generation] += 1
                    self._activate()
        return some_untried

    def _requeue_changed(self) -> None:
        wakeups, admission = self._wakeups, self._admission
        while True:
            if wakeups.events:
                self._waker.requeue()
            if not wakeups.jobs:
                return
            wakeups.generation += 1
            jobs, wakeups.jobs = wakeups.jobs, {}
            for job in jobs.values():
                admission.track(job)
            unadmitted = [job for job in jobs.values() if not job.admitted]
            if len(unadmitted) > 1 and any(job.pod_group or job.priority_class for job in unadmitted):
                # They may compete for one quota or capability.
                unadmitted.sort(key=self._policy.job_key)
            self._admitted += filter(admission.admit, unadmitted)
            for job in jobs.values():
                admission.requeue(job)
                self._statuses.note_group(job)

    def _activate(self) -> None:
        """Activate the requests that freed room, or another event, may help."""
        if not (self._pending.requests or self._reservations.held):
            # Nobody needs to know of freed room, so the nodes are measured only when a job next does.
            self._table.trim_logs()
        elif rows := self._table.pop_gained_rows():
            self._wakeups.post(ClusterEvent.ROOM_GAINED, rows)
            if self._reservations.held:
                # Jobs that span nodes choose before any job is tried, or they could wait for weeks.
                self._reserver.renew(self._pending, multi_node=True)
                self._renewal_due = True
        self._waker.activate()


def _only(values: dict[str, T], keys: Container[str]) -> dict[str, T]:
    return {key: value for key, value in values.items() if key in keys}
