"""A queue's `borrowLimit`, read as a capability: its guarantee plus that limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction

from streams.model import QueueInfo
from streams.model.resource import GPUS, card_units, is_physical


def borrowing_capabilities(
    bottom_up: Iterable[QueueInfo], rates: Mapping[str, Fraction]
) -> dict[str, Mapping[str, int]]:
    """Return the whole capability of each queue that has a `borrowLimit`. `rates` are `ClusterInfo.gpu_resources`."""
    below: defaultdict[str, Counter[str]] = defaultdict(Counter)
    capabilities: dict[str, Mapping[str, int]] = {}
    for queue in bottom_up:
        # A parent's guarantee is at least the sum of its children's.
        guarantee = below[queue.name] | Counter(_with_gpus_summed(queue.guarantee, rates))
        below[queue.parent] += guarantee
        if queue.borrow_limit:
            capability = capabilities[queue.name] = dict(queue.capability)
            for name, amount in _with_gpus_summed(queue.borrow_limit, rates).items():
                most = guarantee[name] + amount
                capability[name] = min(most, capability.get(name, most))
    return capabilities


def _with_gpus_summed(amounts: Mapping[str, int], rates: Mapping[str, Fraction]) -> dict[str, int]:
    """Replace every spelling of GPUs by `gpus`, which is the total."""
    others = {name: amount for name, amount in amounts.items() if name not in rates and not is_physical(name)}
    parts = (
        card_units(amount * rates[name] / 1000) if name in rates else amount
        for name, amount in amounts.items()
        if name not in others and name != GPUS
    )
    return others | ({GPUS: max(amounts.get(GPUS, 0), sum(parts))} if len(others) < len(amounts) else {})
