"""Puts a job into a cluster's copy, as the API server and the job's operator would."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from streams.forecast.messages import Question
from streams.kube.identity import GANG
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.kubetypes.devices import ResourceClaimSpec
from streams.kubetypes.meta import Fields, Metadata
from streams.kubetypes.pod import Pod
from streams.kubetypes.policy import PriorityClass
from streams.model import JobInfo, TaskInfo
from streams.simulator.cluster_copy import ClusterCopy
from streams.simulator.virtual_cluster import VirtualPod
from streams.timestamps import format_time
from streams.training.manifests.rules import check_namespace, check_object_name, require
from streams.training.pods import operator_pods
from streams.validation import convert

_UID = "forecast"


class _RunPolicy(Fields):
    suspend: bool = False


class _Spec(Fields):
    run_policy: _RunPolicy | None = None
    launcher_creation_policy: str = ""


class _Job(Fields):
    api_version: str
    kind: Literal["PyTorchJob", "TFJob", "MPIJob"]
    metadata: Metadata
    spec: _Spec


class Submission:
    """It takes the place of any job of its name."""

    def __init__(self, copy: ClusterCopy, question: Question) -> None:
        self._copy = copy
        head = convert(question.job, _Job, ("job",))
        self.namespace, name = head.metadata.namespace, head.metadata.name
        check_namespace(self.namespace)
        check_object_name("job name", name)
        self.subject = f"{self.namespace}/{name}"
        self.suspended = bool(head.spec.run_policy and head.spec.run_policy.suspend)
        metadata = question.job["metadata"] | {"uid": _UID, "creationTimestamp": format_time(copy.now)}
        self._manifest: dict[str, Any] = question.job | {"metadata": metadata, "status": {}}
        pruner = Pruner(copy.context.settings)
        templates = convert(question.claim_templates, dict[str, ResourceClaimSpec], ("claimTemplates",))
        self._pods = [self._admit(pruner, each, templates) for each in operator_pods(self._manifest)]
        waits = head.spec.launcher_creation_policy == "WaitForWorkersReady" and len(self._pods) > 1
        self._first, self._launcher = (self._pods[1:], self._pods[:1]) if waits else (self._pods, [])
        copy.remove(
            lambda pod: (
                pod.metadata.namespace == self.namespace and pod.metadata.annotations.get(GANG) == name
            )
        )

    def submit(self) -> None:
        self._copy.put(self._manifest)
        self._copy.submit(self._first)

    def add_launcher(self) -> bool:
        """Submit the launcher that waits for its workers, and return whether there is one."""
        self._copy.submit(self._launcher)
        return bool(self._launcher)

    @staticmethod
    def owns(uid: str) -> bool:
        return uid.startswith(f"{_UID}-")

    def find(self) -> tuple[JobInfo, list[TaskInfo]]:
        """Return the job and its pods as the scheduler has them, those that lead it first."""
        jobs, uids = (
            self._copy.context.cluster.jobs.values(),
            [each.current.metadata.uid for each in self._first],
        )
        uids += [each.template.metadata.uid for each in self._launcher]
        wanted = set(uids)
        found = {uid: (job, task) for job in jobs for uid, task in job.tasks.items() if uid in wanted}
        return found[uids[0]][0], [found[uid][1] for uid in uids if uid in found]

    def _admit(
        self, pruner: Pruner, manifest: dict[str, Any], templates: Mapping[str, ResourceClaimSpec]
    ) -> VirtualPod:
        pod = pruner.read(KINDS["Pod"], manifest)
        assert isinstance(pod, Pod)
        # The claim of an ephemeral volume is made only once the pod exists.
        spec = pod.spec = replace(pod.spec, volumes=[each for each in pod.spec.volumes if not each.ephemeral])
        require(not spec.node_name, "its pods name their node, so no scheduler is asked")
        if spec.priority is None and (found := self._priority_class(spec.priority_class_name)):
            spec.priority, spec.preemption_policy = found.value, found.preemption_policy
            spec.priority_class_name = found.metadata.name
        claims = {
            each.name: templates[each.resource_claim_template_name]
            for each in spec.resource_claims
            if each.resource_claim_template_name in templates
        }
        return VirtualPod(pod, None, claim_templates=claims)

    def _priority_class(self, name: str) -> PriorityClass | None:
        classes = self._copy.context.cluster.objects["PriorityClass.scheduling.k8s.io"].values()
        suitable = (
            each
            for each in classes
            if isinstance(each, PriorityClass)
            and (each.metadata.name == name if name else each.global_default)
        )
        return min(suitable, key=lambda each: each.value, default=None)
