"""Adds up amounts and charges by the cell of a report in which they fall."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streams.timestamps import HOUR

Numbers = NDArray[np.float64]
Cells = NDArray[np.int64]
"""Each number stands for one period under one key."""
LEFT_OUT = -1


class Totals:
    """Adds up the rows of one or more tables by cell. Each argument gives the cells of one table's rows."""

    def __init__(self, *lists: Cells) -> None:
        cells, places = np.unique(np.concatenate([[LEFT_OUT], *lists]), return_inverse=True)
        self.cells: Cells = cells[1:]
        self._places = np.split(places[1:], np.cumsum([len(each) for each in lists]))

    def sum(self, values: Numbers | Sequence[float], table: int = 0) -> Numbers:
        """Add up one table's values by cell. The three parts of `charges` are added separately."""
        numbers = np.asarray(values, np.float64)
        totals = [
            np.bincount(self._places[table], part, len(self.cells) + 1)[1:] for part in np.atleast_2d(numbers)
        ]
        return np.array(totals if numbers.ndim > 1 else totals[0], np.float64)


def charges(held_ms: Numbers | Sequence[float], prices: Numbers) -> Numbers:
    """Split time held into three rows that can be added and scaled: priced time, unpriced time, price times time."""
    time, unpriced = np.array(held_ms, np.float64), np.isnan(prices)
    return np.array([time * ~unpriced, time * unpriced, time * np.nan_to_num(prices)])


def hours(charged: Numbers) -> Numbers:
    """The hours of `charges`, priced or not."""
    return np.asarray((charged[0] + charged[1]) / HOUR)


def unpriced_hours(charged: Numbers) -> Numbers:
    return np.asarray(charged[1] / HOUR)


def cost(*resources: Numbers) -> Numbers:
    """The cost of the priced hours. Without any it is NaN, because unpriced does not mean free."""
    charged = np.sum(resources, axis=0)
    return np.where(charged[0] > 0, charged[2] / HOUR, np.nan)
