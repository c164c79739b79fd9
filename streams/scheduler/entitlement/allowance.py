"""A queue's guarantee, `deserved` or capability, read against the pools that exist."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from streams.model.resource import CARD, GPUS, card_units
from streams.scheduler.entitlement.pools import Pools

TOLERANCE = CARD / 10**6
"""Shares are floats, so amounts of GPUs that differ by less than this are equal."""


@dataclass(slots=True)
class Allowance:
    """GPUs are in `CARD` parts."""

    any_type: int = 0
    by_type: dict[str, tuple[frozenset[int], int]] = field(default_factory=dict)
    """By the name as written: the pools that it stands for, and the amount. These come on top of `any_type`."""
    others: dict[str, int] = field(default_factory=dict)
    """The resources that do not count GPUs."""

    def __bool__(self) -> bool:
        return bool(self.any_type or self.by_type or self.others)

    @property
    def gpus(self) -> int:
        return self.any_type + sum(amount for _, amount in self.by_type.values())

    def amounts(self) -> dict[str, int]:
        """Return it by resource name, with `gpus` as the total."""
        by_model = {name: amount for name, (_, amount) in self.by_type.items() if name.startswith(f"{GPUS}/")}
        return {**({GPUS: self.gpus} if self.gpus else {}), **by_model, **self.others}

    def uncovered(self, gpus: Sequence[float], *, typed_only: bool = False) -> list[float]:
        """Return, by pool, the part of these GPUs that the allowance does not cover."""
        return self._cover(gpus, typed_only)[0]

    def spare(self, gpus: Sequence[float], pools: Iterable[int], *, typed_only: bool = False) -> float:
        """Return how many more GPUs it would cover in these pools."""
        return sum(left for within, left in self._cover(gpus, typed_only)[1] if not within.isdisjoint(pools))

    def unused(self, gpus: Sequence[float]) -> list[tuple[frozenset[int], float]]:
        """Return what these GPUs leave of each of its parts, with the part's pools."""
        return self._cover(gpus, typed_only=False)[1]

    def _cover(
        self, gpus: Sequence[float], typed_only: bool
    ) -> tuple[list[float], list[tuple[frozenset[int], float]]]:
        parts = sorted(self.by_type.values(), key=lambda part: len(part[0]))
        if self.any_type and not typed_only:
            parts.append((frozenset(range(len(gpus))), self.any_type))
        uncovered, unused = list(gpus), []
        for pools, amount in parts:
            held = sum(uncovered[pool] for pool in pools)
            for pool in pools:
                uncovered[pool] *= 1 - amount / held if held > amount else 0
            unused.append((pools, max(0, amount - held)))
        return uncovered, unused


def gpu_amounts(
    amounts: Mapping[str, int], pools: Pools, rates: Mapping[str, Fraction]
) -> dict[str, tuple[frozenset[int], int]]:
    """Pick the amounts that count GPUs, and give each with its pools, in physical GPUs."""
    return {
        name: (named, card_units(amount * rates[name] / 1000) if name in rates else amount)
        for name, amount in amounts.items()
        if (named := pools.named(name)) is not None
    }


def read_allowance(
    amounts: Mapping[str, int],
    pools: Pools,
    rates: Mapping[str, Fraction],
    children: Sequence[Allowance] = (),
) -> Allowance:
    """Read a queue's amounts, and raise each to the sum of its children's."""
    gpus = gpu_amounts(amounts, pools, rates)
    allowance = Allowance(
        others={name: amount for name, amount in amounts.items() if amount and name not in gpus}
    )
    for name, (named, amount) in gpus.items():
        if name != GPUS and len(named) == pools.count:
            allowance.any_type += amount
        elif name != GPUS and amount:
            allowance.by_type[name] = (named, amount)
    _raise_to_sum(allowance, children)
    allowance.any_type += max(0, amounts.get(GPUS, 0) - allowance.gpus)
    return allowance


def _raise_to_sum(parent: Allowance, children: Sequence[Allowance]) -> None:
    others: dict[str, int] = {}
    by_type: dict[frozenset[int], tuple[str, int]] = {}
    for child in children:
        for name, amount in child.others.items():
            others[name] = others.get(name, 0) + amount
        for name, (pools, amount) in child.by_type.items():
            by_type[pools] = (name, by_type.get(pools, ("", 0))[1] + amount)
    for name, amount in others.items():
        parent.others[name] = max(amount, parent.others.get(name, 0))
    for pools, (name, amount) in by_type.items():
        # Parent and child may spell one model in two ways.
        name = next((own for own, (named, _) in parent.by_type.items() if named == pools), name)
        raised = max(0, amount - parent.by_type.get(name, (pools, 0))[1])
        parent.by_type[name] = (pools, parent.by_type.get(name, (pools, 0))[1] + raised)
        parent.any_type = max(0, parent.any_type - raised)
    parent.any_type = max(parent.any_type, sum(child.any_type for child in children))
