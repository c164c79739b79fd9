"""A training job as the API server has it now."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from streams.kube.gpu import GpuCatalog
from streams.kube.identity import membership
from streams.kube.kubeflow import canonical_role, main_container
from streams.kube.lifetime import read_lifetime
from streams.kube.requests import effective_request
from streams.kubetypes.pod import Pod
from streams.ledger.ending import Sighting, Witnessed, find_ending
from streams.messages.training import TrainingSummary
from streams.timestamps import LATEST
from streams.training.manifests.frameworks import Manifest
from streams.training.replicas import Replica, in_display_order
from streams.training.summaries import summarize


@dataclass(frozen=True, slots=True)
class LiveJob:
    manifest: Manifest
    summary: TrainingSummary
    replicas: list[Replica]


def read_live_job(
    manifest: Manifest, pods: Iterable[Manifest], gpus: GpuCatalog, runtime: Manifest | None = None
) -> LiveJob:
    summary = summarize(manifest, gpus, runtime)
    containers = {canonical_role(each.role): each.container for each in summary.roles}
    job = manifest["metadata"]["name"]
    replicas = (_replica(job, msgspec.convert(pod, Pod), containers, gpus) for pod in pods)
    return LiveJob(manifest, summary, in_display_order(replicas))


def _replica(job: str, pod: Pod, containers: dict[str, str], gpus: GpuCatalog) -> Replica:
    life = read_lifetime(pod)
    role = canonical_role(membership(pod.metadata, life.created).role)
    container = main_container((each.name for each in pod.spec.containers), containers.get(role, ""))
    ids = {each.name: each.container_id for each in pod.status.container_statuses}
    start = life.start or life.created
    ending = find_ending(
        Sighting(life, LATEST, False, None, None), Witnessed(), preempted=False, first_sight=True
    )
    return Replica(
        job=job,
        namespace=pod.metadata.namespace,
        pod=pod.metadata.name,
        role=role,
        container=container,
        uid=pod.metadata.uid,
        container_id=ids.get(container, ""),
        node=pod.spec.node_name,
        start=start,
        end=max(ending.end, start) if ending else None,
        gpus=float(gpus.request(pod, effective_request(pod.spec)).nominal),
    )
