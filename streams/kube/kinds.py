"""The kinds of object that slotstream watches, in the order in which they are best listed."""

from dataclasses import dataclass

from streams.kube.workloads.table import WORKLOAD_KINDS
from streams.kubetypes import admission, devices, groups, policy, storage
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.node import Node
from streams.kubetypes.pod import Pod


@dataclass(frozen=True, slots=True)
class Kind:
    kind: str
    plural: str
    fields: type[KubeObject]
    group: str = ""
    versions: tuple[str, ...] = ("v1",)
    """In order of preference; one is watched."""
    namespaced: bool = False
    optional: bool = False
    """The cluster may not serve it, or may start to later."""
    scheduling_only: bool = False
    """Not watched in observe mode."""
    namespace: str = ""
    label_selector: str = ""
    dispensable: bool = False
    """Without the right to watch it, every mode goes on with what the pods say."""
    evidence: bool = False
    """Its objects are forgotten while they may not be watched, since stale ones would prove too much."""

    @property
    def name(self) -> str:
        """The name in frames. Several API groups define a PodGroup and a Queue."""
        return f"{self.kind}.{self.group}" if "." in self.group else self.kind

    @property
    def resource(self) -> str:
        """The name that kubectl takes, such as `tfjobs.kubeflow.org`."""
        return f"{self.plural}.{self.group}".rstrip(".")


_VOLCANO_APIS = (
    ("scheduling.volcano.sh", "v1beta1"),
    ("scheduling.sigs.dev", "v1alpha2"),
    ("scheduling.incubator.k8s.io", "v1alpha1"),
)
_SUBMITTED_KINDS = ("PyTorchJob", "TFJob", "MPIJob")
_STORAGE = "storage.k8s.io"
_DRA = "resource.k8s.io"
_DRA_VERSIONS = ("v1", "v1beta2")

_ALL = (
    Kind("Namespace", "namespaces", KubeObject),
    *(
        Kind(
            kind,
            plural,
            fields,
            "admissionregistration.k8s.io",
            optional=True,
            label_selector="slotstream/policy=submitter",
            dispensable=True,
            evidence=True,
        )
        for kind, plural, fields in (
            ("ValidatingAdmissionPolicy", "validatingadmissionpolicies", admission.AdmissionPolicy),
            (
                "ValidatingAdmissionPolicyBinding",
                "validatingadmissionpolicybindings",
                admission.AdmissionBinding,
            ),
        )
    ),
    Kind("PriorityClass", "priorityclasses", policy.PriorityClass, "scheduling.k8s.io"),
    Kind("ResourceQuota", "resourcequotas", policy.ResourceQuota, namespaced=True),
    *(Kind("Queue", "queues", policy.Queue, group, (v,), optional=True) for group, v in _VOLCANO_APIS),
    *(
        Kind("PodGroup", "podgroups", policy.PodGroupObject, group, (v,), namespaced=True, optional=True)
        for group, v in (*_VOLCANO_APIS, ("scheduling.x-k8s.io", "v1alpha1"))
    ),
    *(
        Kind(
            row.kind,
            row.resource,
            row.fields,
            row.group,
            row.versions,
            namespaced=True,
            optional=True,
            dispensable=row.kind not in _SUBMITTED_KINDS,
        )
        for row in WORKLOAD_KINDS
        if row.fields
    ),
    Kind(
        "HyperNode",
        "hypernodes",
        groups.HyperNode,
        "topology.volcano.sh",
        ("v1alpha1",),
        optional=True,
        scheduling_only=True,
        dispensable=True,
    ),
    Kind(
        "PodDisruptionBudget",
        "poddisruptionbudgets",
        policy.PodDisruptionBudget,
        "policy",
        namespaced=True,
        scheduling_only=True,
    ),
    Kind("StorageClass", "storageclasses", storage.StorageClass, _STORAGE, scheduling_only=True),
    Kind("CSIDriver", "csidrivers", storage.CsiDriver, _STORAGE, scheduling_only=True),
    Kind("CSINode", "csinodes", storage.CsiNode, _STORAGE, scheduling_only=True),
    Kind(
        "CSIStorageCapacity",
        "csistoragecapacities",
        storage.CsiStorageCapacity,
        _STORAGE,
        namespaced=True,
        scheduling_only=True,
    ),
    Kind("PersistentVolume", "persistentvolumes", storage.PersistentVolume, scheduling_only=True),
    Kind(
        "PersistentVolumeClaim",
        "persistentvolumeclaims",
        storage.PersistentVolumeClaim,
        namespaced=True,
        scheduling_only=True,
    ),
    Kind(
        "ConfigMap",
        "configmaps",
        devices.TopologyConfigMap,
        namespaced=True,
        namespace="kube-system",
        label_selector="ack.node.gpu.schedule=topology",
        dispensable=True,
    ),
    Kind(
        "DeviceClass",
        "deviceclasses",
        devices.DeviceClass,
        _DRA,
        _DRA_VERSIONS,
        optional=True,
        scheduling_only=True,
    ),
    Kind(
        "DeviceTaintRule",
        "devicetaintrules",
        devices.DeviceTaintRule,
        _DRA,
        (*_DRA_VERSIONS, "v1alpha3"),
        optional=True,
        scheduling_only=True,
    ),
    Kind("ResourceSlice", "resourceslices", devices.ResourceSlice, _DRA, _DRA_VERSIONS, optional=True),
    Kind(
        "ResourceClaim",
        "resourceclaims",
        devices.ResourceClaim,
        _DRA,
        _DRA_VERSIONS,
        namespaced=True,
        optional=True,
    ),
    Kind("Node", "nodes", Node),
    Kind("Pod", "pods", Pod, namespaced=True),
)

KINDS = {kind.name: kind for kind in _ALL}
_BY_API = {(kind.group, kind.kind): kind for kind in _ALL}
_BY_BARE_KIND = {kind.kind: kind for kind in reversed(_ALL)}


def kind_of(api_version: str, kind: str) -> Kind | None:
    """The watched kind of an object with this `apiVersion` and `kind`, or None for any other."""
    if not api_version:
        return _BY_BARE_KIND.get(kind)
    return _BY_API.get((api_version.rpartition("/")[0], kind))
