"""Volumes, their claims and what limits them."""

import msgspec

from streams.kube.objects.meta import Fields, KubeObject, LabelSelector, NodeSelector, Requirement
from streams.kube.objects.pod import Resources


class ClaimSpec(Fields):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: list[str] = []
    resources: Resources | None = None


class ClaimStatus(Fields):
    phase: str = ""


class PersistentVolumeClaim(KubeObject):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


class VolumeAffinity(Fields):
    required: NodeSelector | None = None


class CsiSource(Fields):
    driver: str = ""


class VolumeSpec(Fields):
    node_affinity: VolumeAffinity | None = None
    csi: CsiSource | None = None


class PersistentVolume(KubeObject):
    spec: VolumeSpec = msgspec.field(default_factory=VolumeSpec)


class TopologyTerm(Fields):
    match_label_expressions: list[Requirement] = []


class StorageClass(KubeObject):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: list[TopologyTerm] = []


class AttachLimit(Fields):
    count: int | None = None


class NodeDriver(Fields):
    name: str = ""
    allocatable: AttachLimit | None = None


class CsiNodeSpec(Fields):
    drivers: list[NodeDriver] | None = None


class CsiNode(KubeObject):
    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)


class CsiDriverSpec(Fields):
    storage_capacity: bool = False


class CsiDriver(KubeObject):
    spec: CsiDriverSpec = msgspec.field(default_factory=CsiDriverSpec)


class CsiStorageCapacity(KubeObject):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None
