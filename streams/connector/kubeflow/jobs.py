"""Finds, applies and deletes training jobs."""

import asyncio
from copy import deepcopy
from dataclasses import dataclass

from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS
from streams.training import copy_job_fields
from streams.training.kinds import BY_KIND, JOB_KINDS, JobKind
from streams.training.manifests.frameworks import Manifest, replica_specs
from streams.training.manifests.inputs import named_objects

_FORBIDDEN, _NOT_FOUND, _CONFLICT = 403, 404, 409
_ATTEMPTS = 8


@dataclass(frozen=True, slots=True)
class Applied:
    before: Manifest | None
    after: Manifest

    @property
    def outcome(self) -> str:
        if self.before is None:
            return "created"
        same = _without_bookkeeping(self.before) == _without_bookkeeping(self.after)
        return "unchanged" if same else "updated"


async def served_version(client: KubeClient, kind: JobKind) -> str:
    """Return the API version of a job kind. Raise InvalidInputError naming the CRD if it is missing."""
    if served := await discover(client, KINDS[f"{kind.kind}.{kind.group}"]):
        return served.api_version.partition("/")[2]
    operator = "MPI Operator or Training Operator" if kind.name == "mpi" else "Training Operator"
    raise InvalidInputError(
        f"the cluster has no CRD {kind.plural}.{kind.group} ({' or '.join(kind.versions)}): "
        f"install the Kubeflow {operator}"
    )


async def find_jobs(
    client: KubeClient, namespace: str, name: str, kind: JobKind | None = None
) -> list[Manifest]:
    """Return the jobs of that name, except those owned by another of them, as a JobSet is by its TrainJob."""
    paths = [
        api_path(f"{each.group}/{version}", each.plural, namespace, name)
        for each in ([kind] if kind else JOB_KINDS.values())
        for version in each.versions
    ]
    return _without_owned(await _get_allowed(client, paths))


async def list_jobs(client: KubeClient, namespace: str) -> list[Manifest]:
    """Return the jobs of a namespace, or of all if it is empty, except those owned by another of them."""
    paths = [
        api_path(f"{each.group}/{version}", each.plural, namespace)
        for each in JOB_KINDS.values()
        for version in each.versions
    ]
    return _without_owned([job for page in await _get_allowed(client, paths) for job in page["items"]])


async def _get_allowed(client: KubeClient, paths: list[str]) -> list[Manifest]:
    answers = await asyncio.gather(*(_get(client, path) for path in paths), return_exceptions=True)
    refusals = [each for each in answers if isinstance(each, ApiError) and each.status == _FORBIDDEN]
    for answer in answers:
        # People are often allowed only the kinds that they use.
        if isinstance(answer, BaseException) and (answer not in refusals or len(refusals) == len(paths)):
            raise answer
    return [each for each in answers if isinstance(each, dict)]


def _without_owned(found: list[Manifest]) -> list[Manifest]:
    jobs = {each["metadata"]["uid"]: each for each in reversed(found)}
    return [
        job
        for job in reversed(jobs.values())
        if not any(owner["uid"] in jobs for owner in job["metadata"].get("ownerReferences", ()))
    ]


async def read_job(client: KubeClient, job: Manifest) -> Manifest | None:
    """The job as it is now; None once it is deleted, even if another has taken its name."""
    live = await _get(client, _path(job))
    return live if live and live["metadata"]["uid"] == job["metadata"]["uid"] else None


async def pods_of(client: KubeClient, job: Manifest) -> list[Manifest]:
    metadata = job["metadata"]
    selector = f"{BY_KIND[job['kind']].job_label}={metadata['name']}"
    path = api_path("v1", "pods", metadata["namespace"])
    pods = (await client.request("GET", path, query={"labelSelector": selector}))["items"]
    # The pods of a deleted namesake may linger.
    return [pod for pod in pods if pod["metadata"]["creationTimestamp"] >= metadata["creationTimestamp"]]


async def runtime_of(client: KubeClient, job: Manifest) -> Manifest | None:
    """The runtime that a TrainJob names, if it may be read."""
    reference = job.get("spec", {}).get("runtimeRef", {})
    if not reference.get("name"):
        return None
    namespaced = reference.get("kind") == "TrainingRuntime"
    plural = "trainingruntimes" if namespaced else "clustertrainingruntimes"
    namespace = job["metadata"]["namespace"] if namespaced else ""
    path = api_path(job["apiVersion"], plural, namespace, reference["name"])
    return await _get(client, path, absent=(_NOT_FOUND, _FORBIDDEN))


async def check_priority_class(client: KubeClient, name: str) -> None:
    """Refuse a missing PriorityClass. The server would accept the job and then refuse each of its pods."""
    try:
        await client.request("GET", api_path("scheduling.k8s.io/v1", "priorityclasses", name=name))
    except ApiError as error:
        if error.status == _NOT_FOUND:
            raise InvalidInputError(f"the cluster has no PriorityClass {name!r}") from None
        if error.status != _FORBIDDEN:
            raise


async def missing_objects(client: KubeClient, job: Manifest) -> list[str]:
    """Return the claims and Secrets that a job names and its namespace lacks, as far as we may look."""
    pods = (each["template"]["spec"] for each in replica_specs(job).values())
    missing = []
    for kind, name in sorted({each for pod in pods for each in named_objects(pod)}):
        try:
            await client.request(
                "GET", api_path("v1", f"{kind.lower()}s", job["metadata"]["namespace"], name)
            )
        except ApiError as error:
            if error.status == _NOT_FOUND:
                missing.append(f"{kind} {name}")
    return missing


@retry(
    retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == _CONFLICT),
    stop=stop_after_attempt(_ATTEMPTS),
    wait=wait_random_exponential(0.02, max=1),
    reraise=True,
)
async def apply_job(client: KubeClient, desired: Manifest, *, dry_run: bool = False) -> Applied:
    """Create the job or bring it up to date. A dry run is checked by the server too."""
    query = {
        "fieldManager": "slotstream",
        "fieldValidation": "Strict",
        **({"dryRun": "All"} if dry_run else {}),
    }
    live = await _get(client, _path(desired))
    if live is None:
        collection = _path(desired).rpartition("/")[0]
        return Applied(None, await client.request("POST", collection, desired, query=query))
    if live["metadata"].get("deletionTimestamp"):
        raise InvalidInputError(f"{live['kind']} {live['metadata']['name']} is being deleted: apply it later")
    merged = deepcopy(live)
    if not copy_job_fields(desired, merged):
        return Applied(live, live)
    return Applied(live, await client.request("PUT", _path(live), merged, query=query))


async def delete_job(client: KubeClient, job: Manifest) -> None:
    """Delete a job and, in the background, its pods."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": job["metadata"]["uid"]}}
    await client.request("DELETE", _path(job), options)


def _path(job: Manifest) -> str:
    metadata = job["metadata"]
    return api_path(job["apiVersion"], BY_KIND[job["kind"]].plural, metadata["namespace"], metadata["name"])


async def _get(client: KubeClient, path: str, absent: tuple[int, ...] = (_NOT_FOUND,)) -> Manifest | None:
    try:
        found: Manifest = await client.request("GET", path)
    except ApiError as error:
        if error.status not in absent:
            raise
        return None
    return found


def _without_bookkeeping(job: Manifest) -> tuple[object, ...]:
    return job["spec"], job["metadata"].get("labels"), job["metadata"].get("annotations")
