"""Cuts an oversized bound pod down to what accounting needs, so that its size cannot keep it unbilled."""

from collections.abc import Callable, Collection
from itertools import accumulate

from streams.kube.gpu import GpuCatalog
from streams.kube.requests import effective_request
from streams.kubetypes.meta import Quantities
from streams.kubetypes.pod import Container, ContainerStatus, Pod, PodStatus, Resources
from streams.model.resource import CPU, MEMORY, units_per_whole

# Together these keep any pod that the API server accepts below the limit on an object's size.
_MOST_ITEMS, _MOST_CLAIMS, _LONGEST_TEXT, _ENTRY_BYTES = 32, 128, 256, 32 * 1024


def drop_details(pod: Pod, is_vital: Callable[[str], bool]) -> None:
    """Drop the rules for placing the pod, and surplus labels and annotations. Vital keys are kept first."""
    metadata, spec = pod.metadata, pod.spec
    metadata.labels = _limit_entries(metadata.labels, is_vital)
    metadata.annotations = _limit_entries(metadata.annotations, is_vital)
    metadata.owner_references = [
        each for each in metadata.owner_references if each.controller and len(repr(each)) < 4 * _LONGEST_TEXT
    ]
    spec.affinity, spec.node_selector, spec.volumes = None, {}, []
    spec.tolerations, spec.topology_spread_constraints = [], []
    for container in (*spec.containers, *spec.init_containers):
        container.ports = container.ports[:_MOST_ITEMS]


def fold_containers(pod: Pod, gpus: GpuCatalog) -> None:
    """Keep only the containers that ask for GPUs. The rest of the request becomes the pod's overhead."""
    spec = pod.spec
    amounts = effective_request(spec, pod.status)
    gpu_names = amounts.keys() & gpus.request(pod, amounts).as_written.keys()
    others = sorted(amounts.keys() - gpu_names, key=lambda name: (name not in (CPU, MEMORY), len(name), name))
    main, init = (_gpu_containers(each, gpu_names) for each in (spec.containers, spec.init_containers))
    if not main or len(main) + len(init) > _MOST_ITEMS:
        total = _quantities(amounts, sorted(gpu_names))
        main, init = [Container((main or spec.containers)[0].name, Resources(total, total))], []
    spec.containers, spec.init_containers, spec.resources = main, init, None
    spec.overhead = _quantities(amounts, others[:_MOST_ITEMS])
    del spec.resource_claims[_MOST_CLAIMS:]
    _fold_status(pod.status)


def _gpu_containers(containers: list[Container], names: Collection[str]) -> list[Container]:
    found = []
    for each in containers:
        asked = {**each.resources.limits, **each.resources.requests} if each.resources else {}
        if kept := {name: amount for name, amount in asked.items() if name in names}:
            found.append(Container(each.name, Resources(kept, kept), each.restart_policy))
    return found


def _quantities(amounts: dict[str, int], names: list[str]) -> Quantities:
    def written(name: str) -> str:
        whole, rest = divmod(amounts[name], units_per_whole(name))
        return f"{amounts[name] * 1000 // units_per_whole(name)}m" if rest else str(whole)

    return {name: written(name) for name in names}


def _fold_status(status: PodStatus) -> None:
    """Keep the statuses that decide the pod's end: those with no end, then those that ended last."""

    def end(container: ContainerStatus) -> tuple[bool, str]:
        ended = container.state and container.state.terminated and container.state.terminated.finished_at
        return not ended, ended or ""

    for statuses in (status.container_statuses, status.init_container_statuses):
        statuses[:] = sorted(statuses, key=end, reverse=True)[:_MOST_ITEMS]
        for each in statuses:
            each.resources, each.allocated_resources = None, {}
            each.container_id = each.container_id[:_LONGEST_TEXT]
    del status.resource_claim_statuses[_MOST_CLAIMS:], status.conditions[_MOST_ITEMS:]
    status.reason = status.reason[:_LONGEST_TEXT]
    for condition in status.conditions:
        condition.reason = condition.reason[:_LONGEST_TEXT]
    if claim := status.extended_resource_claim_status:
        claim["requestMappings"] = (claim.get("requestMappings") or [])[:_MOST_ITEMS]


def _limit_entries(entries: dict[str, str], is_vital: Callable[[str], bool]) -> dict[str, str]:
    def size(key: str) -> int:
        return len(ascii((key, entries[key])))

    keys = sorted(
        (key for key in entries if size(key) < _ENTRY_BYTES // 4),
        key=lambda key: (not is_vital(key), size(key)),
    )
    totals = accumulate(map(size, keys))
    return {key: entries[key] for key, total in zip(keys, totals, strict=True) if total <= _ENTRY_BYTES}
