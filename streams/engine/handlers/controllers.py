"""Finds the objects that stand behind a job's pods, and remembers which jobs depend on each."""

from collections.abc import Iterable

from streams.kube.identity import Membership, controller_of
from streams.kube.workloads import table
from streams.kubetypes.groups import KueueWorkload
from streams.kubetypes.meta import KubeObject
from streams.model import ClusterInfo

Reference = tuple[str, str, str]
"""A kind's name, a namespace and a name."""

_KUEUE = table.KUEUE_WORKLOAD.name
_BY_OWNER = "Workload of"
_TOP_KINDS = {(row.group, row.kind): row for row in table.WORKLOAD_KINDS if row.group == "ray.io"} | {
    (table.TRAIN_JOB.group, table.TRAIN_JOB.kind): table.TRAIN_JOB
}


class Controllers:
    def __init__(self, cluster: ClusterInfo) -> None:
        self._objects = cluster.objects
        self._workloads_by_owner: dict[str, KueueWorkload] = {}
        self._dependents: dict[Reference, dict[str, None]] = {}
        self._references: dict[str, list[Reference]] = {}

    def find(self, reference: Reference, job_key: str) -> KubeObject | None:
        """Return an object, and note that the job depends on it, whether or not it exists."""
        self._depend(reference, job_key)
        return self._objects[reference[0]].get(reference[1:])

    def top_owner(self, found: KubeObject) -> tuple[table.WorkloadKind, str] | None:
        """Return the kind and name of the TrainJob, RayJob or RayService that made an object, if one did."""
        owner = controller_of(found.metadata)
        row = _TOP_KINDS.get((owner.api_version.rpartition("/")[0], owner.kind))
        return (row, owner.name) if row else None

    def bill_to_top_owner(self, member: Membership, namespace: str) -> None:
        """Correct what a pod alone suggests of its workload, where its controller's object knows better."""
        if member.controller is None:
            return
        kind, name = member.controller
        found = self._objects[kind].get((namespace, name))
        if found and (top := self.top_owner(found)):
            if kind == table.JOB.name and top[0] is table.RAY_JOB:
                member.name = f"{top[1]}-submitter"
            elif member.name == member.workload:
                member.name = top[1]
            member.workload_kind, member.workload = top[0].billed_as, top[1]
        elif found and kind == table.JOB_SET_KIND.name:
            member.workload_kind = table.JOB_SET_KIND.billed_as

    def kueue_workload(
        self, namespace: str, name: str, owner_uids: Iterable[str], job_key: str
    ) -> KueueWorkload | None:
        """Return Kueue's Workload of that name, or else that of one of these owners."""
        found = self.find((_KUEUE, namespace, name), job_key) if name else None
        for uid in owner_uids:
            self._depend((_BY_OWNER, namespace, uid), job_key)
            found = found or self._workloads_by_owner.get(uid)
        return found if isinstance(found, KueueWorkload) else None

    def changed(self, kind: str, found: KubeObject, *, deleted: bool) -> list[str]:
        """Note a change to an object, and return the keys of the jobs that depend on it."""
        metadata = found.metadata
        keys = self.dependents((kind, metadata.namespace, metadata.name))
        if isinstance(found, KueueWorkload):
            for owner in metadata.owner_references:
                known = self._workloads_by_owner.get(owner.uid)
                if not deleted:
                    self._workloads_by_owner[owner.uid] = found
                elif known and known.metadata.uid == metadata.uid:
                    del self._workloads_by_owner[owner.uid]
                keys += self.dependents((_BY_OWNER, metadata.namespace, owner.uid))
        return list(dict.fromkeys(keys))

    def dependents(self, reference: Reference) -> list[str]:
        return list(self._dependents.get(reference, ()))

    def forget(self, job_key: str) -> None:
        for reference in self._references.pop(job_key, ()):
            keys = self._dependents[reference]
            del keys[job_key]
            if not keys:
                del self._dependents[reference]

    def _depend(self, reference: Reference, job_key: str) -> None:
        keys = self._dependents.setdefault(reference, {})
        if job_key not in keys:
            keys[job_key] = None
            self._references.setdefault(job_key, []).append(reference)
