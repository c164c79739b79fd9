"""Has the connector resume each job that it suspended, once the operator has removed the job's pods."""

from streams.engine.context import Context
from streams.engine.handlers.controllers import Controllers, Reference
from streams.kube.workloads.table import SUSPENDED_BY_US
from streams.kubetypes.controllers import Controller, JobSet
from streams.kubetypes.kubeflow import KubeflowJob
from streams.kubetypes.meta import KubeObject
from streams.messages.controls import ResumeJob
from streams.messages.events import Suspension
from streams.timestamps import SECOND

_Suspendable = KubeflowJob | JobSet | Controller
_REPEAT = 30 * SECOND


class Suspensions:
    """The annotation on the object is the only record of a suspension, so a restart loses none."""

    def __init__(self, context: Context, controllers: Controllers) -> None:
        self._context = context
        self._controllers = controllers
        self._marked: dict[Reference, _Suspendable] = {}
        self._asked: dict[Reference, tuple[str, int]] = {}
        """The epoch and time of the last request."""

    def changed(self, kind: str, found: KubeObject, *, deleted: bool) -> None:
        reference = (kind, found.metadata.namespace, found.metadata.name)
        self._asked.pop(reference, None)
        self._marked.pop(reference, None)
        if not deleted and isinstance(found, _Suspendable) and SUSPENDED_BY_US in found.metadata.annotations:
            self._marked[reference] = found

    def resume_due(self) -> None:
        recorder, now = self._context.recorder, self._context.cluster.now
        for reference, found in self._marked.items() if recorder.binding and recorder.epoch else ():
            epoch, time = self._asked.get(reference, ("", 0))
            if (epoch != recorder.epoch or now >= time + _REPEAT) and self._is_due(reference, found):
                self._asked[reference] = (recorder.epoch, now)
                kind, namespace, name = reference
                job = Suspension(kind, name, found.metadata.uid)
                recorder.controls.append(
                    ResumeJob(cluster=recorder.name, epoch=recorder.epoch, namespace=namespace, job=job)
                )

    def _is_due(self, reference: Reference, found: _Suspendable) -> bool:
        if not (found.spec.run_policy.suspend if isinstance(found, KubeflowJob) else found.spec.suspend):
            # Somebody else has resumed it. Our mark must go, or their next suspension would pass for ours.
            return True
        acknowledged = any(
            (each.type, each.status) == ("Suspended", "True") for each in found.status.conditions
        ) or (isinstance(found, Controller) and found.status.job_deployment_status == "Suspended")
        jobs = self._context.cluster.jobs
        return acknowledged and not any(
            jobs[key].unfinished_task_num() for key in self._controllers.dependents(reference)
        )
