"""Where scattered GPUs are not waste, because jobs of one GPU have lately waited for them."""

import numpy as np

from streams.model.resource import CARD, GPUS
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.reservation.expected_wait import waiting_since
from streams.scheduler.reservation.moves import MoveHolds
from streams.scheduler.reservation.reservations import Reservations
from streams.settings.evictions import DefragmentSettings
from streams.timestamps import DAY, MINUTE

# Small jobs come in bursts, and a job that starts between two of them keeps its GPUs through the next.
_REMEMBERED_FOR = 3 * DAY


class Crowding:
    def __init__(
        self, settings: DefragmentSettings, fits: FitCache, reservations: Reservations, holds: MoveHolds
    ) -> None:
        self._settings = settings
        self._fits = fits
        self._reservations = reservations
        self._holds = holds
        self._surveyed_minute = -1
        self._cannot_reserve: set[str] = set()
        """The jobs that got no reservation though none was in their way, as behind services."""

    def survey(self, pending: SchedulingQueue) -> None:
        """Once a minute, note the GPU models for which a job of at most one GPU has waited too long."""
        now, saved = self._fits.cluster.now, self._holds.saved
        if self._settings.crowded_after is None or self._surveyed_minute == now // MINUTE:
            return
        self._surveyed_minute = now // MINUTE
        saved.crowded = {model: until for model, until in saved.crowded.items() if until > now}
        self._cannot_reserve &= pending.requests.keys()
        for equivalents in pending.classes.values():
            request = equivalents.sample
            if (
                equivalents.reason == Reason.NOT_ENOUGH_RESOURCES
                and waiting_since(request) + self._settings.after.ms <= now
                and 0 < request.charge(self._fits).get(GPUS) <= CARD
            ):
                usable = self._fits.large_enough(request.first_task.shape)
                # A pod that is tied to a few nodes says nothing of the others.
                for model, rows in self._rows_by_model().items():
                    if 2 * np.count_nonzero(rows & usable) >= np.count_nonzero(rows) > 0:
                        saved.crowded[model] = now + _REMEMBERED_FOR

    def holds_back_until(self, request: PodSetRequest) -> int:
        """Return the time before which no pod is moved for a request, for the sake of the jobs of one GPU."""
        patience, crowded = self._settings.crowded_after, self._holds.saved.crowded
        if patience is None or not crowded or request.charge(self._fits).get(GPUS) <= CARD:
            return 0
        usable = self._fits.large_enough(request.first_task.shape)
        models = (model for model, rows in self._rows_by_model().items() if (rows & usable).any())
        eases = max((crowded.get(model, 0) for model in models), default=0)
        if own := self._reservations.of(request.job):
            return min(eases, own.since + patience.ms)
        if request.job.key in self._cannot_reserve:
            return min(eases, waiting_since(request) + patience.ms)
        return eases

    def note_failure(self, request: PodSetRequest) -> bool:
        """Learn from a request that has just failed, and return whether it is newly found unable to reserve."""
        key, reservations = request.job.key, self._reservations
        if reservations.of(request.job):
            self._cannot_reserve.discard(key)
            return False
        if key in self._cannot_reserve or not self._holds.saved.crowded:
            return False
        usable, multi_node = (
            self._fits.usable(request.first_task.shape),
            reservations.claimant(request).multi_node,
        )
        if not any(each.multi_node == multi_node and usable[each.rows].any() for each in reservations.held):
            self._cannot_reserve.add(key)
        return key in self._cannot_reserve

    def _rows_by_model(self) -> dict[str, Mask]:
        table, rows = self._fits.table, dict[str, Mask]()
        table.sync()
        for number, gpus in enumerate(table.inventories):
            if gpus.total:
                rows[gpus.model] = (table.inventory == number) & table.present | rows.get(gpus.model, False)
        return rows
