"""The resources that can have a price, and their units."""

from typing import NamedTuple

from streams.settings.billing import Resource


class Unit(NamedTuple):
    name: str
    """The resource, as a person would call it."""
    hours: str
    """The unit of quantities, in FOCUS's spelling."""
    column: str
    """The column of `allocations` that has the amount held."""
    scale: int
    """How many of that column's units make one."""


UNITS: dict[Resource, Unit] = {
    "gpu": Unit("GPU", "GPU-Hours", "gpus", 1),
    "cpu": Unit("CPU", "Core-Hours", "cpu_milli", 1000),
    "memory": Unit("Memory", "GiB-Hours", "memory_bytes", 2**30),
}
