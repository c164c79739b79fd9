"""Metadata, conditions and selectors."""

from typing import Annotated

import msgspec

Quantities = dict[str, str | int | float]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Fields(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """A part of an object, spelt as the API server spells it."""


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Fields):
    name: str
    namespace: str = ""
    uid: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: Int64 | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []


class KubeObject(Fields):
    metadata: Metadata


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None


class Requirement(Fields):
    key: str = ""
    operator: str = ""
    values: list[str] = []


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []


class NodeSelectorTerm(Fields):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []


class NodeSelector(Fields):
    node_selector_terms: list[NodeSelectorTerm] = []
