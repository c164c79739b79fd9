"""Works out a job's queue, priority, minimum and topology from its pods and the objects that declare it."""

from collections.abc import Collection

from msgspec.structs import replace

from streams.engine.context import Context
from streams.engine.handlers.controllers import Controllers
from streams.engine.handlers.job_state import JobState
from streams.engine.handlers.needed_kinds import needed_kinds
from streams.errors import InvalidInputError
from streams.kube.controls import mentions_hold
from streams.kube.identity import GANG_SIZE
from streams.kube.limits import topology_keys
from streams.kube.shapes import Shapes
from streams.kube.workloads import sizes, table
from streams.kube.workloads.hyper_nodes import HyperNodeTree
from streams.kube.workloads.table import Evict, Gang, WorkloadKind
from streams.kube.workloads.verdicts import is_on_last_try, is_preempted, verdict_of
from streams.kubetypes.controllers import BatchJob, Controller, JobSet, LeaderWorkerSet, RayCluster
from streams.kubetypes.groups import KueueAdmission, NativeWorkload
from streams.kubetypes.kubeflow import PodTemplate
from streams.kubetypes.meta import KubeObject, Metadata
from streams.kubetypes.pod import Pod, Toleration
from streams.kubetypes.policy import PriorityClass
from streams.messages.events import Suspension
from streams.model import JobInfo, Shape
from streams.model.job import DEFAULT_QUEUE
from streams.model.pod_group import WholeGang
from streams.model.resource import CARD
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.unavailable_kinds import first_unavailable
from streams.timestamps import MINUTE, SECOND

PRIORITY_CLASS = "PriorityClass.scheduling.k8s.io"

_VOLCANO_GROUP = "PodGroup.scheduling.volcano.sh"
_SIZED_BY_OBJECT = (Gang.REPLICAS, Gang.STAGE, Gang.HEAD_AND_WORKERS)
_GROUP_WAIT, _GROUP_WAIT_WITH_CONTROLLER = 5 * SECOND, MINUTE


class JobSpecResolver:
    """Sets a job's spec. A PodGroup outranks our annotations, which outrank the controller's object."""

    def __init__(self, context: Context, controllers: Controllers) -> None:
        self._cluster = context.cluster
        self._namespaces = context.settings.scheduling.namespaces
        self._cursor = context.store.cursor
        self._mode = context.recorder.mode
        self._controllers = controllers
        self._shapes = Shapes(context.gpus)
        self.hyper_nodes = HyperNodeTree()
        self.may_not_suspend: Collection[str] = ()
        """The kinds that the connector lacks the right to patch."""
        self.volcano_makes_groups = False
        """An automatic PodGroup has been seen, so Volcano's controller runs."""

    def resolve(self, state: JobState) -> None:
        job, declared = state.job, state.declared
        row, found = None, None
        if declared.controller:
            row = table.BY_NAME[declared.controller[0]]
            found = self._controllers.find((row.name, job.namespace, declared.controller[1]), job.key)
        top_row, top = self._top_owner(job, row, found)
        admission, kueue_queue = self._kueue(state, top)
        if found or state.controller_holds:
            marks = (each.metadata.annotations for each in (top, found) if each)
            state.controller_holds = tuple(filter(mentions_hold, marks))
        state.batch_job = (
            found if isinstance(found, BatchJob) and found.metadata.uid == job.run.owner_uid else None
        )
        # A Job speaks only for its own pods, and not for those of an earlier Job of its name.
        state.verdict = verdict_of(state.batch_job if isinstance(found, BatchJob) else top)
        self._set_minimum(state, found, admission)
        state.stated_gpus = 0 if job.run.started else self._stated_gpus(job, found)
        job.blocker = self._set_topology(state) or self._obstacle(state, row, found)
        if self._cluster.unavailable:
            needed = needed_kinds(state, found, top_row, top)
            job.blocker = first_unavailable(self._cluster, needed) or job.blocker
        self._set_eviction(state, top_row, top)
        queue = self._queue(state, kueue_queue)
        priority, may_preempt = self._priority(state)
        group = job.pod_group
        job.mixes_models = declared.mixes_models or bool(group and group.mixes_models)
        job.may_preempt = may_preempt and not job.externally_managed and (group is None or group.may_preempt)
        if queue != job.queue or priority != job.priority:
            self._cluster.move_job(job, queue, priority)

    def _top_owner(
        self, job: JobInfo, row: WorkloadKind | None, found: KubeObject | None
    ) -> tuple[WorkloadKind | None, KubeObject | None]:
        top = self._controllers.top_owner(found) if found else None
        if top is None:
            return row, found
        return top[0], self._controllers.find((top[0].name, job.namespace, top[1]), job.key)

    def _kueue(self, state: JobState, top: KubeObject | None) -> tuple[KueueAdmission | None, str]:
        """Mark the job if Kueue manages it, and return what Kueue has granted and the queue to bill."""
        job, declared, watched = state.job, state.declared, self._cursor.watched
        queue = declared.kueue_queue or (
            top.metadata.labels.get(f"{table.KUEUE}queue-name", "") if top else ""
        )
        workload = None
        if queue or declared.kueue_workload:
            owners = (top.metadata.uid,) if top else (job.uid,)
            workload = self._controllers.kueue_workload(
                job.namespace, declared.kueue_workload, owners, job.key
            )
        admission = workload.status.admission if workload else None
        state.preempted_by_kueue = workload is not None and is_preempted(workload)
        # Anyone can write Kueue's labels, so they free a job from our limits only where nothing is enforced.
        trusts_labels = self._mode != "bind" and table.KUEUE_WORKLOAD.name not in watched
        was_managed = job.externally_managed
        job.externally_managed = bool(admission or (queue and trusts_labels))
        if admission:
            return admission, admission.cluster_queue or queue
        if was_managed and not job.externally_managed:
            # Kueue withdraws the admission as the job ends or is evicted, while its pods are still there.
            job.externally_managed = bool(job.tasks)
            return None, job.queue
        return None, queue if job.externally_managed or table.KUEUE_WORKLOAD.name in watched else ""

    def _set_minimum(
        self, state: JobState, found: KubeObject | None, admission: KueueAdmission | None
    ) -> None:
        job, declared, training, group = state.job, state.declared, state.training, state.job.pod_group
        own, has_late_pods, job.whole = declared.own_size, False, None
        if training:
            own, has_late_pods = training.min_members, bool(training.late_members)
        elif isinstance(found, JobSet):
            # A TrainJob's PodGroup also counts the pods of stages that have yet to begin.
            own, has_late_pods = sizes.job_set_minimum(found, declared.roles), True
            job.whole = sizes.whole_job_set(found, job.tasks.values())
        elif isinstance(found, RayCluster):
            own = sizes.ray_minimum(found, started=bool(job.run.started))
            if job.run.started and job.run.announced:
                # Scaling up must not turn a running cluster into a gang that is short of members.
                own = min(own, job.run.announced.min_available)
        elif isinstance(found, NativeWorkload):
            own = sizes.native_minimum(found, declared.native_group) or 1
        elif isinstance(found, BatchJob) and admission and admission.pod_set_assignments:
            own = min(
                sum(each.count for each in admission.pod_set_assignments), sizes.pods_at_once(found.spec)
            )
        elif declared.workers_follow or (
            isinstance(found, LeaderWorkerSet) and found.spec.startup_policy == "LeaderReady"
        ):
            job.whole = self._whole_group(state, found)
            own = own if "worker" in declared.roles else 1
        minimum = group.min_member if group else declared.gang_size
        if own and (
            has_late_pods or not minimum or (group and group.follows_pods and minimum == 1 and admission)
        ):
            minimum = min(minimum, own) if has_late_pods and minimum else own
            job.min_by_role = {}
        state.wave_size = job.min_available = max(1, minimum)
        if state.batch_job and state.last_wave:
            job.min_available = min(job.min_available, state.last_wave)
        if group and minimum <= 1 and declared.has_leader and not group.min_resources.is_empty():
            job.whole = WholeGang(group.min_resources)

    def _whole_group(self, state: JobState, found: KubeObject | None) -> WholeGang | None:
        """Add up a LeaderWorkerSet's group. Without its object, workers are taken to be like their leader."""
        size, tasks = state.declared.own_size, state.job.tasks.values()
        leader = next((task.init_resreq for task in tasks if task.is_leader), None)
        if leader is None or size < 2:
            return None
        shape = None
        if isinstance(found, LeaderWorkerSet):
            shape = self._shape(found.spec.leader_worker_template.worker_template)
        worker = shape.request if shape else leader
        return WholeGang(worker.clone().multi(size - 1).add(leader), size, shape)

    def _shape(self, template: PodTemplate) -> Shape | None:
        """Return the shape of a pod that is yet to be made, or None if its template cannot be read.

        It tolerates every taint, since admission may add any toleration.
        """
        spec = replace(template.spec, tolerations=[Toleration(operator="Exists")])
        metadata = Metadata(name="template", annotations=template.metadata.annotations)
        try:
            return self._shapes.of(Pod(metadata=metadata, spec=spec))
        except InvalidInputError:
            return None

    def _stated_gpus(self, job: JobInfo, found: KubeObject | None) -> float:
        """Return the GPUs of the job's minimum, as far as its objects tell them."""
        if isinstance(found, RayCluster):
            groups = [(found.spec.head_group_spec.template, 1), *sizes.ray_workers(found, started=False)]
            return (
                sum(n * shape.gpu.nominal_units for each, n in groups if (shape := self._shape(each))) / CARD
            )
        stated = job.whole.resources if job.whole else job.pod_group and job.pod_group.min_resources
        if not stated:
            return 0
        amounts, rates = stated.amounts(), self._cluster.gpu_resources
        return sum(float(amount * rates[name]) / 1000 for name, amount in amounts.items() if name in rates)

    def _set_topology(self, state: JobState) -> tuple[str, str] | None:
        """Set the labels that bound the job's placement. Return a blocker if a hard limit has no HyperNodes."""
        job, group = state.job, state.job.pod_group
        source = group if group and group.topology else state.declared
        if source.topology or job.topology:
            job.topology = topology_keys(source.topology)
            job.topology_preferred = source.topology_preferred
        job.closer_topology = ()
        limits = (group.tier_limit, *(each.tier_limit for each in group.sub_groups)) if group else ()
        if any(each and each.hard and not self.hyper_nodes.allowed_labels(each) for each in limits):
            return Reason.UNSUPPORTED, "no HyperNode has a tier that its hard networkTopology allows"
        if group is None or group.tier_limit is None:
            return None
        tiers, hard = self.hyper_nodes.allowed_labels(group.tier_limit), group.tier_limit.hard
        if hard:
            required = () if job.topology_preferred else job.topology
            job.topology, job.topology_preferred, job.closer_topology = (
                (*required, tiers[0]),
                False,
                tiers[1:],
            )
        elif not job.topology:
            job.topology, job.topology_preferred = tiers, True
        return None

    def _set_eviction(self, state: JobState, row: WorkloadKind | None, top: KubeObject | None) -> None:
        job, group = state.job, state.job.pod_group
        declared_by = state.declared.controller
        # A RayJob's submitter is a plain Job, which is retried.
        evict = row.evict if row else Evict.PODS
        is_plain_job = declared_by and declared_by[0] == table.JOB.name
        # An operator does not suspend a job that has ended, and the pods that it has left cannot fail it.
        has_ended = state.verdict or (state.training and state.training.finished)
        if is_plain_job or has_ended or (state.training and state.training.survives_eviction):
            evict = Evict.PODS
        job.evicts_whole = evict in (Evict.WHOLE, Evict.SUSPEND) or bool(group and group.evicts_whole)
        job.on_last_try = state.batch_job is not None and is_on_last_try(state.batch_job)
        job.suspension, job.spared_because = None, ""
        if job.externally_managed:
            job.spared_because = "Kueue manages it, and decides on its eviction"
        elif row and evict in (Evict.SUSPEND, Evict.SUSPEND_FOR_LEADER) and self._mode == "bind":
            harm = f"evicting its pods would fail the {row.kind}"
            if row.name in self.may_not_suspend:
                job.spared_because = (
                    f"{harm}, and slotstream may not patch {row.resource}.{row.group} to suspend it"
                )
            elif top is None and job.tasks and not job.blocker:
                job.spared_because = f"{harm}, whose object slotstream does not see"
            elif (
                row is table.RAY_JOB
                and isinstance(top, Controller)
                and not top.spec.shutdown_after_job_finishes
            ):
                job.spared_because = f"{harm}, which cannot be suspended without shutdownAfterJobFinishes"
            elif top:
                job.suspension = Suspension(row.name, top.metadata.name, top.metadata.uid)

    def _queue(self, state: JobState, kueue_queue: str) -> str:
        job = state.job
        if kueue_queue:
            return kueue_queue
        # The CRDs fill in `default`, so there it cannot be told from naming no queue at all.
        for source in (job.pod_group, state.training):
            if source and source.queue not in ("", DEFAULT_QUEUE):
                return source.queue
        if job.blocker and job.queue != DEFAULT_QUEUE:
            # Operators delete a group as its job ends. The pods stay in the queue that they ran in.
            return job.queue
        mapping = self._namespaces.get(job.namespace)
        return state.declared.queue or (mapping and mapping.default_queue) or DEFAULT_QUEUE

    def _priority(self, state: JobState) -> tuple[int, bool]:
        """Return the job's priority and whether it may preempt.

        The API server copies both from the PriorityClass into pods, but not into PodGroups.
        """
        job, declared, training = state.job, state.declared, state.training
        classes = self._cluster.objects[PRIORITY_CLASS]
        name = (job.pod_group and job.pod_group.priority_class_name) or (training and training.priority_class)
        job.priority_class = name or ""
        quotas = self._cluster.namespaces.get(job.namespace) if name else None
        if quotas and any(quota.forbids(job.priority_class) for quota in quotas.quotas.values()):
            name = ""
        found = classes.get(("", name)) if name else None
        if found is None:
            if declared.priority is not None:
                return declared.priority, True
            found = classes.get(("", declared.priority_class))
        if isinstance(found, PriorityClass):
            return found.value, found.preemption_policy != "Never"
        defaults = [
            each.value for each in classes.values() if isinstance(each, PriorityClass) and each.global_default
        ]
        return min(defaults, default=0), True

    def _obstacle(
        self, state: JobState, row: WorkloadKind | None, found: KubeObject | None
    ) -> tuple[str, str] | None:
        """Return the reason and message if what declares the job is missing or not understood."""
        job, declared, watched = state.job, state.declared, self._cursor.watched
        state.group_due = 0
        if job.pod_group:
            return (Reason.UNSUPPORTED, job.pod_group.problem) if job.pod_group.problem else None
        if declared.group:
            return Reason.POD_GROUP_NOT_FOUND, f"the PodGroup {job.namespace}/{declared.group} does not exist"
        if state.training or declared.gang_size:
            return None
        if declared.lacks_size:
            return Reason.UNSUPPORTED, f"the annotation {GANG_SIZE} must be a whole number above 0"
        if row and declared.controller:
            named = f"the {row.kind} {job.namespace}/{declared.controller[1]}"
            if (
                isinstance(found, NativeWorkload)
                and sizes.native_minimum(found, declared.native_group) is None
            ):
                return Reason.POD_GROUP_NOT_FOUND, f"{named} has no group {declared.native_group}"
            needed = row is table.NATIVE_WORKLOAD or (row.gang in _SIZED_BY_OBJECT and row.name in watched)
            if needed and found is None:
                return Reason.POD_GROUP_NOT_FOUND, f"{named} does not exist"
        if declared.awaits_group and _VOLCANO_GROUP in watched:
            due = job.created + (_GROUP_WAIT_WITH_CONTROLLER if self.volcano_makes_groups else _GROUP_WAIT)
            if self._cluster.now < due:
                state.group_due = due
                return Reason.POD_GROUP_NOT_FOUND, "Volcano's controller has yet to make its PodGroup"
        return None
