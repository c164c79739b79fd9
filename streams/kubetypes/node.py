"""Nodes."""

import msgspec

from streams.kubetypes.meta import Condition, Fields, KubeObject, Quantities


class Taint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: list[Taint] = []


class Address(Fields):
    type: str = ""
    address: str = ""


class NodeStatus(Fields):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[Condition] = []
    addresses: list[Address] = []
    declared_features: list[str] = []


class Node(KubeObject):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)
