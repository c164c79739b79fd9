"""Amounts of resources, as exact integers."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Self

CPU = "cpu"
MEMORY = "memory"
GPUS = "gpus"
"""Physical GPUs of any dialect. `gpus/<model>` counts one model."""

CARD = 720_720 * 10**6
"""One GPU in the unit of `gpus`. Halves to sixteenths and thousandths are whole numbers of it."""
LARGEST_AMOUNT = 2**56
"""Far above any real amount, and low enough for sums to stay within 64 bits."""


@lru_cache(maxsize=1024)
def units_per_whole(name: str) -> int:
    """Return the units in one whole: 1 for sizes, `CARD` for physical GPUs, and 1000 for all else."""
    if is_physical(name):
        return CARD
    return 1 if name in (MEMORY, "ephemeral-storage") or name.startswith("hugepages-") else 1000


def is_physical(name: str) -> bool:
    """Whether this is `gpus` or `gpus/<model>`, which slotstream derives and Kubernetes does not know."""
    return name == GPUS or name.startswith("gpus/")


def card_units(gpus: Fraction) -> int:
    """Convert GPUs to `CARD` parts. It rounds down, so that shares which exactly fill a card fit it."""
    return min(gpus.numerator * CARD // gpus.denominator, LARGEST_AMOUNT)


def format_amount(name: str, wholes: float) -> str:
    """Format an amount for display: sizes in GiB, all else as it is."""
    return f"{wholes / 2**30:.4g}Gi" if units_per_whole(name) == 1 else f"{round(wholes, 3):.10g}"


def dominant_share(held: "Resource", capacity: "Resource") -> float:
    """Return the largest share of `capacity` that is held, among CPU, memory and physical GPUs."""
    if not (held.milli_cpu or held.memory or held.scalars):
        return 0
    cpu, memory = held.milli_cpu / (capacity.milli_cpu or 1), held.memory / (capacity.memory or 1)
    gpus = held.scalars.get(GPUS, 0) / (capacity.scalars.get(GPUS) or CARD)
    return gpus if gpus >= cpu and gpus >= memory else max(cpu, memory)


class Resource:
    """CPU in millicores, memory in bytes and named scalars. A missing dimension is zero.

    As in Volcano, arithmetic changes the receiver and returns it. There is no tolerance, and a
    result may be negative, because a node can be observed holding more than it has.
    """

    __slots__ = ("max_task_num", "memory", "milli_cpu", "scalars")

    def __init__(
        self,
        milli_cpu: int = 0,
        memory: int = 0,
        scalars: Mapping[str, int] | None = None,
        max_task_num: int = 0,
    ) -> None:
        self.milli_cpu = milli_cpu
        self.memory = memory
        self.scalars = dict(scalars) if scalars else {}
        self.max_task_num = max_task_num
        """A node's pod limit. Arithmetic and comparisons ignore it."""

    @classmethod
    def of(cls, amounts: Mapping[str, int]) -> Self:
        """Build a Resource from amounts by name, each in its own unit."""
        scalars = dict(amounts)
        return cls(scalars.pop(CPU, 0), scalars.pop(MEMORY, 0), scalars, scalars.pop("pods", 0) // 1000)

    def amounts(self) -> dict[str, int]:
        """The dimensions that are not zero."""
        every = {CPU: self.milli_cpu, MEMORY: self.memory, **self.scalars}
        return {name: amount for name, amount in every.items() if amount}

    def in_wholes(self) -> dict[str, float]:
        """The dimensions that are not zero, in cores, bytes and devices."""
        wholes = {CPU: self.milli_cpu / 1000} if self.milli_cpu else {}
        if self.memory:
            wholes[MEMORY] = self.memory
        for name, amount in self.scalars.items():
            if amount:
                wholes[name] = amount / units_per_whole(name)
        return wholes

    def clone(self) -> "Resource":
        return Resource(self.milli_cpu, self.memory, self.scalars, self.max_task_num)

    def get(self, name: str) -> int:
        if name == CPU:
            return self.milli_cpu
        return self.memory if name == MEMORY else self.scalars.get(name, 0)

    def resource_names(self) -> list[str]:
        return [CPU, MEMORY, *sorted(self.scalars)]

    def is_empty(self) -> bool:
        return not (self.milli_cpu or self.memory or any(self.scalars.values()))

    def is_zero(self, name: str) -> bool:
        return self.get(name) == 0

    def add_scalar(self, name: str, amount: int) -> None:
        self.scalars[name] = self.scalars.get(name, 0) + amount

    def set_scalar(self, name: str, amount: int) -> None:
        self.scalars[name] = amount

    def add(self, other: "Resource") -> Self:
        self.milli_cpu += other.milli_cpu
        self.memory += other.memory
        scalars = self.scalars
        for name, amount in other.scalars.items():
            scalars[name] = scalars.get(name, 0) + amount
        return self

    def sub(self, other: "Resource") -> Self:
        self.milli_cpu -= other.milli_cpu
        self.memory -= other.memory
        scalars = self.scalars
        for name, amount in other.scalars.items():
            scalars[name] = scalars.get(name, 0) - amount
        return self

    def multi(self, ratio: int | float | Fraction) -> Self:
        """Scale every dimension, to the nearest unit."""
        exact = Fraction(ratio) if isinstance(ratio, float) else ratio
        self.milli_cpu = round(self.milli_cpu * exact)
        self.memory = round(self.memory * exact)
        self.scalars = {name: round(amount * exact) for name, amount in self.scalars.items()}
        return self

    def set_max_resource(self, other: "Resource") -> Self:
        """Raise each dimension to at least the other's."""
        self.milli_cpu = max(self.milli_cpu, other.milli_cpu)
        self.memory = max(self.memory, other.memory)
        for name, amount in other.scalars.items():
            self.scalars[name] = max(self.scalars.get(name, 0), amount)
        return self

    def fit_delta(self, request: "Resource") -> Self:
        """Subtract a request. A negative dimension is then short; an exact fit leaves 0."""
        return self.sub(request)

    def diff(self, other: "Resource") -> tuple["Resource", "Resource"]:
        """By how much this is above the other, and by how much below."""
        change = self.clone().sub(other).amounts()
        return (
            Resource.of({name: amount for name, amount in change.items() if amount > 0}),
            Resource.of({name: -amount for name, amount in change.items() if amount < 0}),
        )

    def less(self, other: "Resource") -> bool:
        """Strictly less in CPU, in memory and in each of this one's scalars."""
        return all(self.get(name) < other.get(name) for name in self.resource_names())

    def less_equal(self, other: "Resource") -> bool:
        """Whether this request fits within `other`. A dimension that is not requested always fits."""
        return all(amount <= other.get(name) for name, amount in self.amounts().items())

    def less_equal_strict(self, other: "Resource") -> bool:
        """At most the other in every dimension of either, the zero ones included."""
        return all(amount >= 0 for amount in other.clone().sub(self).amounts().values())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Resource)
            and self.milli_cpu == other.milli_cpu
            and self.memory == other.memory
            and (self.scalars == other.scalars or self.amounts() == other.amounts())
        )

    def __str__(self) -> str:
        return ", ".join(f"{name} {self.get(name)}.00" for name in self.resource_names())

    def __repr__(self) -> str:
        return f"Resource({self.milli_cpu}, {self.memory}, {self.scalars})"
