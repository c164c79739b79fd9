"""Finds the objects of a job of any kind, by the name that `top job` shows."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, Manifest, Query, api_path
from streams.connector.controls.annotations import Carrier
from streams.errors import InvalidInputError
from streams.kube.controls import HOLD
from streams.kube.identity import job_name_of_group, membership
from streams.kube.kinds import KINDS, Kind
from streams.kube.pruning import Pruner
from streams.kube.readers import creation_time
from streams.kube.workloads.table import WORKLOAD_KINDS
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.pod import Pod
from streams.settings import Settings

_FORBIDDEN, _NOT_FOUND = 403, 404
_PAGE = 500
_CONTROLLERS = [KINDS[row.name] for row in WORKLOAD_KINDS if row.fields and row.billed_as]
_GROUPS = [kind for kind in KINDS.values() if kind.kind == "PodGroup"]


@dataclass(frozen=True, slots=True)
class JobObjects:
    controllers: list[Carrier]
    groups: list[Carrier]
    waiting_pods: list[Carrier]
    bound_pods: list[Carrier]

    @property
    def every(self) -> list[Carrier]:
        return [*self.controllers, *self.groups, *self.waiting_pods, *self.bound_pods]


async def find_job_objects(client: KubeClient, namespace: str, name: str) -> JobObjects:
    """Raises the server's refusal if the caller may not list the pods, and InvalidInputError if nothing is found."""
    waiting, bound, group_names = list[Carrier](), list[Carrier](), {name}
    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    for carrier, pod in await _list(client, KINDS["Pod"], namespace, unfinished):
        assert isinstance(pod, Pod)
        member = membership(pod.metadata, creation_time(pod.metadata), pod.spec)
        if name in (member.name, member.workload, member.controller and member.controller[1]):
            group_names.add(member.group)
            if not pod.metadata.deletion_timestamp:
                (bound if pod.spec.node_name else waiting).append(carrier)
    named = await asyncio.gather(*(_get(client, kind, namespace, name) for kind in _CONTROLLERS))
    listed = await asyncio.gather(*(_list_if_allowed(client, kind, namespace) for kind in _GROUPS))
    groups = [
        carrier
        for some in listed
        for carrier, group in some
        if group.metadata.name in group_names or job_name_of_group(group.metadata) == name
    ]
    found = JobObjects(list(_topmost([each for each in named if each])), groups, waiting, bound)
    if not found.every:
        raise InvalidInputError(f"the cluster has no job {namespace}/{name}: `slotstream top job` lists them")
    return found


def _topmost(controllers: list[Carrier]) -> Iterator[Carrier]:
    """Leave out one that another owns, as a TrainJob does its JobSet, unless it is held itself."""
    uids = {each.metadata["uid"] for each in controllers}
    for each in controllers:
        if HOLD in each.annotations or all(
            owner["uid"] not in uids for owner in each.metadata.get("ownerReferences", ())
        ):
            yield each


async def _get(client: KubeClient, kind: Kind, namespace: str, name: str) -> Carrier | None:
    for version in kind.versions:
        path = api_path(f"{kind.group}/{version}", kind.plural, namespace, name)
        try:
            return Carrier(kind.kind, path, (await client.request("GET", path))["metadata"])
        except ApiError as error:
            # People are often allowed only the kinds that they use.
            if error.status not in (_FORBIDDEN, _NOT_FOUND):
                raise
    return None


async def _list_if_allowed(
    client: KubeClient, kind: Kind, namespace: str
) -> list[tuple[Carrier, KubeObject]]:
    try:
        return await _list(client, kind, namespace, {})
    except ApiError as error:
        if error.status != _FORBIDDEN:
            raise
        return []


async def _list(
    client: KubeClient, kind: Kind, namespace: str, query: Query
) -> list[tuple[Carrier, KubeObject]]:
    found: list[tuple[Carrier, KubeObject]] = []
    if served := await discover(client, kind):
        pruner, collection = Pruner(Settings()), (served.api_version, kind.plural, namespace)
        async for item in client.items(api_path(*collection), {**query, "limit": _PAGE}):
            metadata: Manifest = item["metadata"]
            # The scheduler sets such an object aside too.
            with suppress(InvalidInputError):
                found.append(
                    (
                        Carrier(kind.kind, api_path(*collection, metadata["name"]), metadata),
                        pruner.read(kind, item),
                    )
                )
    return found
