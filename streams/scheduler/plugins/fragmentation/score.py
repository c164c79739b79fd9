"""Places each pod where it least harms the use that later pods can make of the idle GPUs.

A node's worth is the idle GPU capacity that a pod drawn from the learnt mix could use there. That
measure is from Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). It looks one pod ahead, so
we take off the GPUs that the node's CPU or memory could not feed if it were filled.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streams.model.resource import CARD, CPU, GPUS, MEMORY
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, Ints
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.scheduler.plugins.fragmentation.pod_mix import PodMix
from streams.settings.section import Section, Weight

# How widely pods' needs for CPU and memory scatter around their mean, in GPUs for each root of idle GPUs.
_SCATTER = 0.3
# Idle GPUs are worth more together, whatever the mix: this keeps whole nodes for gangs not yet seen.
_SPLIT_COST = 0.1
# Between nodes that are otherwise equal, the one with the least CPU left wins.
_IDLE_CPU_COST = 1e-3
_ROWS_WORTH_GROUPING = 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Arguments(Section, frozen=True):
    weight: Weight = 1


class _MixArrays:
    """The mix as arrays: by inventory, then by shape."""

    def __init__(self, session: Session, mix: PodMix) -> None:
        table, fits = session.table, session.fits
        kinds, shapes = len(table.inventories), len(mix.common)
        self.cards, self.share, self.gpus = np.zeros((3, kinds, shapes), np.int64)
        self.chance: Floats = np.zeros((kinds, shapes))
        nodes = np.maximum(np.bincount(table.inventory[table.present], minlength=kinds), 1)
        self.cpu, self.memory = np.zeros((2, shapes), np.int64)
        gpus = 0.0
        for index, (shape, part) in enumerate(mix.common):
            demand = fits.demand(shape)
            self.cards[:, index], self.share[:, index] = demand.cards, demand.share
            self.gpus[:, index] = demand.gpu_units
            self.cpu[index], self.memory[index] = shape.request.milli_cpu, shape.request.memory
            # Selectors enter as the part of each kind of node that they allow, such as all of one model.
            allowed = np.bincount(table.inventory[fits.usable(shape)], minlength=kinds)
            self.chance[:, index] = part * allowed / nodes
            gpus += part * demand.least.get(GPUS) / CARD
        parts = np.array([part for _, part in mix.common])
        self.gpus_per_cpu = gpus / max(float(parts @ self.cpu), 1e-6)
        self.gpus_per_byte = gpus / max(float(parts @ self.memory), 1e-6)
        self.strands = bool(gpus and (self.cpu.any() or self.memory.any()))
        self.has_cardless = bool(((self.cards == 0) & (self.chance > 0)).any())


class _Fragmentation:
    def __init__(self, session: Session, weight: float) -> None:
        self._session = session
        self._table = table = session.table
        self._weight = weight
        self._cpu, self._memory, self._gpus = map(table.column, (CPU, MEMORY, GPUS))
        self.mix = PodMix()
        self._arrays: tuple[tuple[int, int], _MixArrays] | None = None

    def learn(self) -> None:
        if self.mix.learn():
            self._arrays = None
            self._session.fits.forget_scores()

    def score(self, demand: Demand, rows: Ints, future: bool) -> Floats:
        """Score from 0 to 100, rising with the worth that the node keeps."""
        table = self._table
        kinds, room, cards = self._states(rows, future)
        size = table.allocatable[:, self._cpu][rows]
        distinct = alike = slice(None)
        if len(rows) > _ROWS_WORTH_GROUPING:
            distinct, alike = _group(np.column_stack((kinds, room[:, 1:], cards)))
        node, _, gain = self._options(demand, kinds[distinct], room[distinct], cards[distinct])
        if len(node) > node[-1] + 1:
            gain = np.maximum.reduceat(gain, np.flatnonzero(np.diff(node, prepend=-1)))
        gain = gain[alike] - _IDLE_CPU_COST * room[:, self._cpu] / np.maximum(size, 1)
        scores: Floats = 50 * self._weight * (1 + gain / (1 + np.abs(gain)))
        return scores

    def choose_cards(self, demand: Demand, row: int, fitting: Sequence[int], future: bool) -> Sequence[int]:
        free = (self._table.future_cards if future else self._table.cards)[row].tolist()
        if len({free[index] for index in fitting}) == 1:
            return fitting
        kinds, room, cards = self._states(np.array([row]), future)
        _, first, gain = self._options(demand, kinds, room, cards)
        best = cards.item(0, first[gain.argmax()])
        return sorted(fitting, key=lambda index: (free[index] < best, free[index]))

    def _states(self, rows: Ints, future: bool) -> tuple[Ints, Ints, Ints]:
        """Return each row's inventory, room and cards, the fullest first."""
        table = self._table
        cards = (table.future_cards if future else table.cards)[rows]
        cards.sort(axis=1)
        return table.inventory[rows], (table.future_idle if future else table.idle)[rows], cards

    def _options(self, demand: Demand, kinds: Ints, room: Ints, cards: Ints) -> tuple[Ints, Ints, Floats]:
        """For each way of placing the pod, return its node, its first card, and the change in that node's worth."""
        nodes, width = cards.shape
        node, first, taken = np.arange(nodes), np.zeros(nodes, np.int64), cards
        if demand.uses_cards:
            wanted, share, places = demand.cards[kinds, None], demand.share[kinds, None], np.arange(width)
            starts = (cards >= share) & (places + wanted <= width)
            starts[:, 1:] &= cards[:, 1:] != cards[:, :-1]
            if not wanted.all():
                starts = np.where(wanted, starts, places == 0)
            node, first = starts.nonzero()
            offsets = places - first[:, None]
            taken = cards[node] - share[node] * ((offsets >= 0) & (offsets < wanted[node]))
        gpus = demand.gpu_units[kinds[node]]
        left = room[node] - demand.vector
        left[:, self._gpus] += demand.vector[self._gpus] - gpus
        worth = self._worth(
            np.concatenate((kinds, kinds[node])), np.concatenate((room, left)), np.concatenate((cards, taken))
        )
        return node, first, worth[nodes:] - worth[node] + gpus / CARD

    def _worth(self, kinds: Ints, room: Ints, cards: Ints) -> Floats:
        mix = self._current_arrays()
        cpu, memory, gpus = room[:, self._cpu], room[:, self._memory], np.maximum(room[:, self._gpus], 0)
        idle = gpus / CARD
        roomy = (cards[:, :, None] >= mix.share[kinds][:, None, :]).astype(np.float64)
        sums = np.ones((len(cards), 2, cards.shape[1]))
        sums[:, 1] = cards / CARD
        counted = sums @ roomy
        wanted, usable = mix.cards[kinds], counted[:, 1]
        fits = (counted[:, 0] >= wanted) & (cpu[:, None] >= mix.cpu) & (memory[:, None] >= mix.memory)
        if mix.has_cardless:
            usable = np.where(wanted, usable, idle[:, None] * (gpus[:, None] >= mix.gpus[kinds]))
        worth: Floats = np.einsum("ij,ij->i", usable * fits, mix.chance[kinds]) - _SPLIT_COST * np.sqrt(idle)
        if mix.strands:
            # A smooth maximum with zero: a node that is just in balance may still strand a GPU.
            unfed = idle - np.minimum(cpu * mix.gpus_per_cpu, memory * mix.gpus_per_byte)
            worth -= (unfed + np.sqrt(unfed * unfed + _SCATTER**2 * idle)) / 2
        return worth

    def _current_arrays(self) -> _MixArrays:
        layout = (self._table.layout, len(self._table.inventories))
        if self._arrays is None or self._arrays[0] != layout:
            self._arrays = (layout, _MixArrays(self._session, self.mix))
        return self._arrays[1]


def _group(states: Ints) -> tuple[Any, Any]:
    """Return the index of one row for each distinct state, and each row's place among those."""
    hashes = np.zeros(len(states), np.uint64)
    for column in states.astype(np.uint64).T:
        hashes = (hashes ^ column) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    placement = _Fragmentation(session, read_arguments(arguments, Arguments).weight)
    session.cluster.watchers.append(placement.mix)
    return Hooks(load_score=placement.score, card_choice=placement.choose_cards, cycle_begins=placement.learn)
