"""Which ResourceSlices of a pool count, and whether devices may be allocated from them."""

from collections import Counter
from collections.abc import Sequence

from streams.kubetypes.devices import ResourceSliceSpec


def current_slices(specs: Sequence[ResourceSliceSpec]) -> list[ResourceSliceSpec]:
    newest = max(spec.pool.generation for spec in specs)
    return [spec for spec in specs if spec.pool.generation == newest]


def pool_warning(current: Sequence[ResourceSliceSpec], fault: str = "") -> str:
    """Say why a pool is skipped, if it is incomplete or invalid, or has a fault that the caller found."""
    fault, spec = fault or _fault(current), current[0]
    return fault and f"no device of the pool {spec.driver}/{spec.pool.name} is allocated, because {fault}"


def _fault(current: Sequence[ResourceSliceSpec]) -> str:
    expected = current[0].pool.resource_slice_count
    if len(current) != expected:
        return f"it has {len(current)} of its {expected} slices"
    devices = [device for spec in current for device in spec.devices]
    sets = [each for spec in current for each in spec.shared_counters]
    for kind, names in (("device", [d.name for d in devices]), ("counter set", [s.name for s in sets])):
        for name, count in Counter(names).items():
            if count > 1:
                return f"it repeats the {kind} {name}"
    counters = {each.name: each.counters for each in sets}
    for device in devices:
        for use in device.consumes_counters:
            if use.counter_set not in counters or use.counters.keys() - counters[use.counter_set].keys():
                return f"{device.name} consumes an unknown counter of {use.counter_set}"
    return ""
