"""Adds up amounts and charges by the cell of a report in which they fall."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streams.timestamps import HOUR

Numbers = NDArray[np.float64]
Cells = NDArray[np.int64]
"""Each number stands for one period under one key."""
LEFT_OUT = -1


class Tally:
    """The distinct cells among several lists of them."""

    def __init__(self, *lists: Cells) -> None:
        cells = np.unique(np.concatenate(lists))
        self.cells: Cells = cells[cells != LEFT_OUT]

    def sum(self, cells: Cells, values: Numbers | Sequence[float]) -> Numbers:
        """For each distinct cell, the sum of the values in it. Charges are summed part by part."""
        numbers = np.asarray(values, np.float64)
        kept = cells != LEFT_OUT
        places = np.searchsorted(self.cells, cells[kept])
        sums = [np.bincount(places, part[kept], len(self.cells)) for part in np.atleast_2d(numbers)]
        return np.array(sums if numbers.ndim > 1 else sums[0], np.float64)


def charges(gpu_ms: Sequence[float], prices: Numbers) -> Numbers:
    """Three parts that can be added and scaled: priced time, unpriced time, and price times time."""
    time, unpriced = np.array(gpu_ms, np.float64), np.isnan(prices)
    return np.array([time * ~unpriced, time * unpriced, time * np.nan_to_num(prices)])


def hours(charged: Numbers) -> Numbers:
    return np.asarray((charged[0] + charged[1]) / HOUR)


def unpriced_hours(charged: Numbers) -> Numbers:
    return np.asarray(charged[1] / HOUR)


def cost(charged: Numbers) -> Numbers:
    """Of the priced hours. With none of them it is unknown, which is not the same as free."""
    return np.where(charged[0] > 0, charged[2] / HOUR, np.nan)
