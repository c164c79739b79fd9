"""What one request takes on each node."""

from dataclasses import dataclass

import numpy as np

from streams.kube.gpu import GpuCatalog
from streams.kube.gpu.dialects.dra_slices import DIALECT as DRA
from streams.model import Resource, Shape
from streams.model.gpus import NodeGpus
from streams.model.resource import CARD, GPUS, card_units
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable


@dataclass(frozen=True, slots=True)
class NodeCharge:
    """A request on one kind of node."""

    charge: Resource
    cards: int = 0
    share: int = CARD
    refusal: str = ""
    """Why such a node cannot serve the request at all."""
    claimed: int = 0
    """The part of the charge's GPUs that is an estimate for DRA devices."""


class Demand:
    def __init__(self, shape: Shape, table: NodeTable, gpus: GpuCatalog, *, binding: bool) -> None:
        self.shape = shape
        self._table = table
        vector = table.vector(shape.request.amounts())
        self.asked: Ints = np.flatnonzero(vector)
        """The columns that the request has, `pods` first."""
        self.amounts: Ints = vector[self.asked]
        self.charges = [_charge_on(shape, inventory, gpus, binding) for inventory in table.inventories]
        """By inventory, as are the arrays that follow."""
        self.cards: Ints = np.array([on_node.cards for on_node in self.charges], np.int64)
        self.share: Ints = np.array([on_node.share for on_node in self.charges], np.int64)
        self.gpu_units: Ints = np.array([on_node.charge.get(GPUS) for on_node in self.charges], np.int64)
        self.served: Mask = np.array([not on_node.refusal for on_node in self.charges])
        self.uses_cards = bool(self.cards.any())
        served = [on_node.charge.get(GPUS) for on_node in self.charges[1:] if not on_node.refusal]
        self.least = shape.charge(min(served, default=shape.gpu.nominal_units))
        """The smallest charge on any node."""
        self.vector = table.vector(self.least.amounts())
        if shape.devices and not shape.devices.counts_on_node:
            self.vector[table.column(GPUS)] = 0
        self._charged = [
            (column, amount) for column, amount in enumerate(self.vector.tolist()) if column and amount
        ]

    def charge_at(self, row: int) -> NodeCharge:
        return self.charges[self._table.inventory.item(row)]

    def fits(self, rows: Ints, *, future: bool) -> Mask:
        table = self._table
        room = (table.future_idle if future else table.idle)[rows]
        fit: Mask = np.logical_and.reduce(room[:, self.asked] >= self.amounts, axis=1)
        kinds = table.inventory[rows]
        fit &= self.served[kinds]
        if self.uses_cards:
            cards = (table.future_cards if future else table.cards)[rows]
            fit &= (cards >= self.share[kinds, None]).sum(axis=1) >= self.cards[kinds]
        return fit

    def slots(self, room: Ints) -> Ints:
        """Return at most how many such pods each row of that room holds."""
        slots: Ints = np.maximum(room[:, 0], 0)
        for column, amount in self._charged:
            np.minimum(slots, room[:, column] // amount, out=slots)
        return np.maximum(slots, 0, out=slots)


def _charge_on(shape: Shape, inventory: NodeGpus, gpus: GpuCatalog, binding: bool) -> NodeCharge:
    pod_claims = shape.devices
    if pod_claims is None:
        return _without_devices(shape, inventory, gpus, binding)
    own, claimed = NodeCharge(shape.charge(0)), card_units(pod_claims.gpus)
    if inventory.dialect == DRA and pod_claims.gpus_for_units is not None:
        claimed += card_units(pod_claims.gpus_for_units)
    elif shape.gpu.dialect != DRA:
        own = _without_devices(shape, inventory, gpus, binding)
    # A device plugin that advertises the same cards does not say which of them are in use.
    also_advertised = inventory.cards and inventory.dialect != DRA and own.share == CARD
    cards = own.cards + (claimed // CARD if also_advertised and pod_claims.counts_on_node else 0)
    charge = shape.charge(own.charge.get(GPUS) + claimed, inventory.model)
    return NodeCharge(charge, cards, own.share, own.refusal, claimed)


def _without_devices(shape: Shape, inventory: NodeGpus, gpus: GpuCatalog, binding: bool) -> NodeCharge:
    if not shape.gpu.dialect:
        return NodeCharge(shape.charge(0))
    demand = gpus.demand(shape.gpu, inventory)
    if not inventory.total:
        return NodeCharge(shape.charge(0), refusal="node(s) had no GPUs")
    if demand is None:
        return NodeCharge(shape.charge(0), refusal="node(s) had no GPUs of the kind asked for")
    if binding and not inventory.bindable:
        return NodeCharge(shape.charge(0), refusal=inventory.unbindable_reason)
    return NodeCharge(
        shape.charge(card_units(demand.gpus), inventory.model), demand.cards, card_units(demand.share)
    )
