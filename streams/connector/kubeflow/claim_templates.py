"""Creates the ResourceClaimTemplates that a job's pods name."""

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, Manifest, api_path
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS

_FORBIDDEN, _NOT_FOUND, _CONFLICT = 403, 404, 409


async def ensure_claim_template(client: KubeClient, template: Manifest, *, dry_run: bool) -> None:
    """Create it unless it exists. Refuse a missing class, or a namesake that asks for something else."""
    served = await discover(client, KINDS["DeviceClass.resource.k8s.io"])
    if served is None:
        raise InvalidInputError(
            "the cluster does not serve DRA (resource.k8s.io): leave out the device class"
        )
    (request,) = template["spec"]["spec"]["devices"]["requests"]
    await _check_class(client, served.api_version, request["exactly"]["deviceClassName"])
    name, namespace = template["metadata"]["name"], template["metadata"]["namespace"]
    path = api_path(served.api_version, "resourceclaimtemplates", namespace)
    try:
        # Reading comes first, so that users who may not create templates can use those that exist.
        live = await client.request("GET", f"{path}/{name}")
    except ApiError as missing:
        if missing.status != _NOT_FOUND:
            raise
        query = {"fieldManager": "slotstream", **({"dryRun": "All"} if dry_run else {})}
        try:
            live = await client.request(
                "POST", path, template | {"apiVersion": served.api_version}, query=query
            )
        except ApiError as error:
            if error.status != _CONFLICT:
                raise
            live = await client.request("GET", f"{path}/{name}")
    if live["spec"]["spec"] != template["spec"]["spec"]:
        raise InvalidInputError(
            f"the ResourceClaimTemplate {namespace}/{name} asks for other devices than its name says: delete it"
        )


async def _check_class(client: KubeClient, api_version: str, name: str) -> None:
    try:
        await client.request("GET", api_path(api_version, "deviceclasses", name=name))
    except ApiError as error:
        if error.status == _NOT_FOUND:
            raise InvalidInputError(f"the cluster has no DeviceClass {name!r}") from None
        if error.status != _FORBIDDEN:
            raise
