"""The pods that a Kubeflow operator makes of a job, as far as a scheduler can tell them apart."""

from typing import Annotated, Any

import msgspec

from streams.kube.kubeflow import default_replicas
from streams.kubetypes.meta import Fields
from streams.training.manifests.frameworks import Manifest, replica_specs
from streams.training.manifests.rules import require
from streams.validation import convert

MAX_PODS = 5000
_LABEL = "training.kubeflow.org/"


class _Metadata(Fields):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(Fields):
    spec: dict[str, Any]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Role(Fields):
    template: _Template
    replicas: Annotated[int, msgspec.Meta(ge=0)] | None = None


def operator_pods(job: Manifest) -> list[Manifest]:
    """Return the pods of a job that has a UID, those that lead it first."""
    metadata, roles = job["metadata"], convert(replica_specs(job), dict[str, _Role])
    counts = {
        name: default_replicas(job["kind"], name) if role.replicas is None else role.replicas
        for name, role in roles.items()
    }
    require(0 < sum(counts.values()) <= MAX_PODS, f"only a job of 1 to {MAX_PODS:,} pods can be tried out")
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "controller": True}
    owner |= {"name": metadata["name"], "uid": metadata["uid"]}
    pods = []
    for name in sorted(roles, key=lambda name: name not in ("Master", "Chief", "Launcher")):
        template, role = roles[name].template, name.lower()
        for index in range(counts[name]):
            own = {"job-name": metadata["name"], "replica-type": role, "replica-index": str(index)}
            pod = {
                "name": f"{metadata['name']}-{role}-{index}",
                "namespace": metadata["namespace"],
                "uid": f"{metadata['uid']}-{role}-{index}",
                "labels": template.metadata.labels | {_LABEL + key: value for key, value in own.items()},
                "annotations": template.metadata.annotations,
                "ownerReferences": [owner],
            }
            pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": pod, "spec": template.spec})
    return pods
