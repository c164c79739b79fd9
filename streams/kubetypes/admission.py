"""Validating admission policies and their bindings."""

import msgspec

from streams.kubetypes.meta import Fields, Int64, KubeObject, LabelSelector, Metadata


class ResourceRule(Fields):
    api_groups: list[str] = []
    resources: list[str] = []


class MatchResources(Fields):
    namespace_selector: LabelSelector = msgspec.field(default_factory=LabelSelector)
    resource_rules: list[ResourceRule] = []


class PolicySpec(Fields):
    match_constraints: MatchResources = msgspec.field(default_factory=MatchResources)


class AdmissionPolicy(KubeObject):
    spec: PolicySpec = msgspec.field(default_factory=PolicySpec)


class BindingMetadata(Metadata):
    generation: Int64 = 0
    """1 until the spec is first changed."""


class BindingSpec(Fields):
    policy_name: str = ""
    validation_actions: list[str] = []
    match_resources: MatchResources = msgspec.field(default_factory=MatchResources)


class AdmissionBinding(KubeObject):
    metadata: BindingMetadata
    spec: BindingSpec = msgspec.field(default_factory=BindingSpec)
