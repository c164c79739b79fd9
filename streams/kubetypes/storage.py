"""Volumes, their claims and what limits them."""

import msgspec

from streams.kubetypes.meta import Fields, Int32, KubeObject, LabelSelector, NodeSelector, Requirement
from streams.kubetypes.pod import Disks, Resources

SELECTED_NODE = "volume.kubernetes.io/selected-node"

# A field of `Disks`, its provisioner, and the CSI driver that has taken both over.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)


def driver_of_disk(source: Disks) -> str:
    return next((driver for field, _, driver in _MIGRATED if getattr(source, field)), "")


def driver_of_provisioner(name: str) -> str:
    return next((driver for _, provisioner, driver in _MIGRATED if provisioner == name), name)


class ClaimSpec(Fields):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: list[str] = []
    resources: Resources | None = None
    selector: LabelSelector | None = None


class ClaimStatus(Fields):
    phase: str = ""


class PersistentVolumeClaim(KubeObject):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


class VolumeAffinity(Fields):
    required: NodeSelector | None = None


class CsiSource(Fields):
    driver: str = ""


class ClaimReference(Fields):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeSpec(Disks):
    claim_ref: ClaimReference | None = None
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
    count: Int32 | None = None


class NodeDriver(Fields):
    name: str = ""
    allocatable: AttachLimit | None = None
    topology_keys: list[str] | None = None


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
