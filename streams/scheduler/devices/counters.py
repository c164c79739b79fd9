"""What taking one partition of a card costs in the others that it overlaps."""

from functools import lru_cache

Amounts = tuple[int, ...]
_STATES_KEPT = 4096


class CounterLayout:
    """One set of counters and the devices that draw on it. Cards of one model share an instance."""

    def __init__(self, limits: Amounts, demands: tuple[Amounts, ...]) -> None:
        self._limits = limits
        self._demands = demands
        self.sizes = [
            sum(amount / limit for amount, limit in zip(demand, limits, strict=True) if limit)
            / max(1, len(limits))
            for demand in demands
        ]
        """For each device, its mean part of the counters."""
        self._known: dict[int, list[float | None]] = {}

    def losses(self, taken: int) -> list[float | None]:
        """Return for each device the size of all that taking it would rule out, or None if it does not fit.

        `taken` has a bit for each device in use.
        """
        if taken not in self._known:
            if len(self._known) >= _STATES_KEPT:
                self._known.clear()
            self._known[taken] = self._work_out(taken)
        return self._known[taken]

    def _work_out(self, taken: int) -> list[float | None]:
        demands, left = self._demands, self._limits
        for index, demand in enumerate(demands):
            if taken >> index & 1:
                left = _less(left, demand)
        free = [i for i, demand in enumerate(demands) if not taken >> i & 1 and _fits(demand, left)]
        losses: list[float | None] = [None] * len(demands)
        for index in free:
            after = _less(left, demands[index])
            losses[index] = sum(self.sizes[i] for i in free if i == index or not _fits(demands[i], after))
        return losses


counter_layout = lru_cache(maxsize=256)(CounterLayout)


def _less(left: Amounts, demand: Amounts) -> Amounts:
    return tuple(have - amount for have, amount in zip(left, demand, strict=True))


def _fits(demand: Amounts, left: Amounts) -> bool:
    return all(amount <= have for amount, have in zip(demand, left, strict=True))
