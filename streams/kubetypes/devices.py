"""Objects that describe devices beyond a node's own status.

A driver's `config` may hold secrets and must never be declared here.
"""

import msgspec

from streams.kubetypes.meta import Fields, Int64, KubeObject, NodeSelector, Quantities

Quantity = str | int | float


class TopologyConfigMap(KubeObject):
    data: dict[str, str] = {}


class DeviceToleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: Int64 | None = None


class DeviceResult(Fields):
    """Kubernetes' DeviceRequestAllocationResult."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    tolerations: list[DeviceToleration] = []
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: Quantities = {}


class DeviceResults(Fields):
    results: list[DeviceResult] = []


class AllocationResult(Fields):
    devices: DeviceResults = msgspec.field(default_factory=DeviceResults)
    node_selector: NodeSelector | None = None


class ClaimHolder(Fields):
    resource: str = "pods"
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Fields):
    allocation: AllocationResult | None = None
    reserved_for: list[ClaimHolder] = []


class CelSelector(Fields):
    expression: str = ""


class DeviceSelector(Fields):
    cel: CelSelector | None = None


class CapacityRequirements(Fields):
    requests: Quantities = {}


class ExactRequest(Fields):
    """A request's `exactly`, or with a name one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: list[DeviceSelector] = []
    allocation_mode: str = "ExactCount"
    count: Int64 = 1
    admin_access: bool | None = None
    tolerations: list[DeviceToleration] = []
    capacity: CapacityRequirements | None = None


class DeviceRequest(Fields):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: list[ExactRequest] = []


class DeviceConstraint(Fields):
    requests: list[str] = []
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Fields):
    requests: list[DeviceRequest] = []
    constraints: list[DeviceConstraint] = []


class ResourceClaimSpec(Fields):
    devices: DeviceClaim = msgspec.field(default_factory=DeviceClaim)
    unknown_fields: list[str] = []
    """Not Kubernetes' own: pruning lists here the fields that it does not know."""


class ResourceClaim(KubeObject):
    spec: ResourceClaimSpec = msgspec.field(default_factory=ResourceClaimSpec)
    status: ResourceClaimStatus = msgspec.field(default_factory=ResourceClaimStatus)


class DeviceClassSpec(Fields):
    selectors: list[DeviceSelector] = []
    extended_resource_name: str = ""


class DeviceClass(KubeObject):
    spec: DeviceClassSpec = msgspec.field(default_factory=DeviceClassSpec)


class DeviceAttribute(Fields):
    string: str | None = None
    integer: Int64 | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    version: str | None = None


class CapacityRange(Fields):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class CapacityPolicy(Fields):
    default: Quantity | None = None
    valid_values: list[Quantity] = []
    valid_range: CapacityRange | None = None


class DeviceCapacity(Fields):
    value: Quantity = 0
    request_policy: CapacityPolicy | None = None


class Counter(Fields):
    value: Quantity = 0


class CounterUse(Fields):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class CounterSet(Fields):
    name: str = ""
    counters: dict[str, Counter] = {}


class DeviceTaint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class Device(Fields):
    name: str = ""
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: list[CounterUse] = []
    taints: list[DeviceTaint] = []
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []


class DevicePool(Fields):
    name: str = ""
    generation: Int64 = 0
    resource_slice_count: Int64 = 0


class ResourceSliceSpec(Fields):
    driver: str = ""
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    pool: DevicePool = msgspec.field(default_factory=DevicePool)
    devices: list[Device] = []
    shared_counters: list[CounterSet] = []


class ResourceSlice(KubeObject):
    spec: ResourceSliceSpec = msgspec.field(default_factory=ResourceSliceSpec)


class TaintSelector(Fields):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: list[DeviceSelector] = []


class DeviceTaintRuleSpec(Fields):
    device_selector: TaintSelector | None = None
    taint: DeviceTaint = msgspec.field(default_factory=DeviceTaint)


class DeviceTaintRule(KubeObject):
    spec: DeviceTaintRuleSpec = msgspec.field(default_factory=DeviceTaintRuleSpec)
