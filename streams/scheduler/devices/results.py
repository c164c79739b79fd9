"""Turns the devices that a search has picked into what is written to a claim."""

from collections.abc import Sequence
from uuid import NAMESPACE_OID, uuid5

from streams.kubetypes.devices import DeviceResult
from streams.kubetypes.meta import NodeSelector, NodeSelectorTerm, Requirement
from streams.scheduler.devices.cel_values import NANO
from streams.scheduler.devices.search import Pick


def result_of(pick: Pick, owner: str) -> DeviceResult:
    """`owner` is the UID of the claim, or of the pod whose claim is yet to be made."""
    device, wanted = pick.match.device, pick.alternative
    result = DeviceResult(
        wanted.name,
        *device.pool,
        device.spec.name,
        wanted.admin_access or None,
        wanted.tolerations,
        device.spec.binding_conditions,
        device.spec.binding_failure_conditions,
    )
    if device.values.shareable:
        result.share_id = str(
            uuid5(NAMESPACE_OID, " ".join((owner, wanted.name, *device.pool, result.device)))
        )
        result.consumed_capacity = {name: _quantity(amount) for name, amount in pick.match.consumed.items()}
    return result


def node_selector_of(picks: Sequence[Pick], node_name: str) -> NodeSelector | None:
    """Return the nodes from which all of these devices can be used, or None for any node."""
    devices, term = [pick.match.device for pick in picks], NodeSelectorTerm()
    if any(device.node_name or device.spec.binds_to_node for device in devices):
        return NodeSelector(
            [NodeSelectorTerm(match_fields=[Requirement("metadata.name", "In", [node_name])])]
        )
    for each in (
        t for device in devices if device.node_selector for t in device.node_selector.node_selector_terms
    ):
        term.match_expressions += [r for r in each.match_expressions if r not in term.match_expressions]
        term.match_fields += [r for r in each.match_fields if r not in term.match_fields]
    return NodeSelector([term]) if term.match_expressions or term.match_fields else None


def _quantity(billionths: int) -> str:
    """Write an amount as the API server gives it back."""
    if not billionths:
        return "0"
    whole, rest = divmod(billionths, NANO)
    for power, suffix in reversed(list(enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1))):
        if not rest and whole % 1024**power == 0:
            return f"{whole // 1024**power}{suffix}"
    power = max(each for each in range(10) if billionths % 1000**each == 0)
    return f"{billionths // 1000**power}{(*'num', '', *'kMGTPE')[power]}"
