"""Finds out from the API server what a job's pods would be, without making any."""

from collections.abc import Callable
from copy import deepcopy

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.kube.kinds import KINDS
from streams.training.manifests.device_claims import claim_templates
from streams.training.manifests.frameworks import Manifest, replica_specs

# The first is about us, not the operator. The scheduler says more of the second.
_NO_NEWS = ("cannot create resource", "exceeded quota")


async def as_admitted(client: KubeClient, job: Manifest, warn: Callable[[str], None]) -> Manifest:
    """Return the job with what admission would add to its pods, such as tolerations, sidecars and defaults."""
    job = deepcopy(job)
    path = api_path("v1", "pods", job["metadata"]["namespace"])
    for role, replicas in replica_specs(job).items():
        template = replicas["template"]
        metadata = template.get("metadata", {}) | {"generateName": f"{job['metadata']['name']}-"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        try:
            admitted = await client.request("POST", path, pod, query={"dryRun": "All"})
        except ApiError as error:
            if not any(each in error.message for each in _NO_NEWS):
                warn(f"Warning: the API server would refuse you a pod of the role {role}: {error.message}")
        else:
            marks = {part: admitted["metadata"].get(part, {}) for part in ("labels", "annotations")}
            replicas["template"] = {"metadata": marks, "spec": admitted["spec"]}
    return job


async def claim_specs(client: KubeClient, job: Manifest) -> dict[str, Manifest]:
    """Return, by name, the claim spec of each ResourceClaimTemplate that the job uses."""
    specs = {each["metadata"]["name"]: each["spec"]["spec"] for each in claim_templates(job)}
    claims = (
        each
        for role in replica_specs(job).values()
        for each in role["template"]["spec"].get("resourceClaims", ())
    )
    names = {each.get("resourceClaimTemplateName") for each in claims} - {None, *specs}
    if names and (served := await discover(client, KINDS["ResourceClaim.resource.k8s.io"])):
        for name in names:
            path = api_path(served.api_version, "resourceclaimtemplates", job["metadata"]["namespace"], name)
            specs[name] = (await client.request("GET", path))["spec"]["spec"]
    return specs
