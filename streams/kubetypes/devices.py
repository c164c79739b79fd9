"""Objects that describe GPUs beyond a node's own status."""

import msgspec

from streams.kubetypes.meta import Fields, Int64, KubeObject, Quantities


class TopologyConfigMap(KubeObject):
    data: dict[str, str] = {}


class DeviceResult(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: Quantities = {}


class DeviceResults(Fields):
    results: list[DeviceResult] = []


class ClaimAllocation(Fields):
    devices: DeviceResults = msgspec.field(default_factory=DeviceResults)


class ClaimHolder(Fields):
    resource: str = "pods"
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Fields):
    allocation: ClaimAllocation | None = None
    reserved_for: list[ClaimHolder] = []


class ResourceClaim(KubeObject):
    status: ResourceClaimStatus = msgspec.field(default_factory=ResourceClaimStatus)


class DeviceAttribute(Fields):
    string: str = ""


class DeviceCapacity(Fields):
    value: str | int | float = 0


class CounterUse(Fields):
    counter_set: str = ""


class DeviceTaint(Fields):
    effect: str = ""


class Device(Fields):
    name: str = ""
    node_name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: list[CounterUse] = []
    taints: list[DeviceTaint] = []


class DevicePool(Fields):
    name: str = ""
    generation: Int64 = 0


class ResourceSliceSpec(Fields):
    driver: str = ""
    node_name: str = ""
    pool: DevicePool = msgspec.field(default_factory=DevicePool)
    devices: list[Device] = []


class ResourceSlice(KubeObject):
    spec: ResourceSliceSpec = msgspec.field(default_factory=ResourceSliceSpec)
