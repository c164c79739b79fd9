"""A real kube-apiserver, started once per run and emptied after each test."""

import pytest

from deploy.stack.control_plane import control_plane
from tests.support.servers import skip_if_unavailable

_BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
_EMPTIED = {
    "batch/v1": ["Job"],
    "apps/v1": ["Deployment", "ReplicaSet"],
    "v1": ["Pod", "Node", "Event", "ResourceQuota", "ConfigMap", "PersistentVolumeClaim", "PersistentVolume"],
    "policy/v1": ["PodDisruptionBudget"],
    "coordination.k8s.io/v1": ["Lease"],
    "scheduling.k8s.io/v1": ["PriorityClass"],
    "storage.k8s.io/v1": ["StorageClass", "CSIDriver", "CSINode", "CSIStorageCapacity"],
    "resource.k8s.io/v1": ["ResourceClaim", "ResourceSlice"],
    "admissionregistration.k8s.io/v1": ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"],
}


@pytest.fixture(scope="session")
def kubernetes_server():
    with skip_if_unavailable(), control_plane() as plane:
        yield plane


@pytest.fixture
def kube(kubernetes_server):
    """The ControlPlane. CRDs outlive a test, since a new one delays creations by 2 s: see `uninstall`."""
    yield kubernetes_server
    _empty(kubernetes_server)


def definition(api_version, kind, *, namespaced=True, status=False):
    """A CustomResourceDefinition that accepts any fields."""
    group, version = api_version.split("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.lower()}s.{group}",
            # Groups under k8s.io are refused without it.
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [served],
        },
    }


def _empty(plane):
    kinds = [(api_version, kind) for api_version, names in _EMPTIED.items() for kind in names]
    for installed in plane.items("apiextensions.k8s.io/v1", "CustomResourceDefinition"):
        spec = installed["spec"]
        version = next(each["name"] for each in spec["versions"] if each["served"])
        kinds.append((f"{spec['group']}/{version}", spec["names"]["kind"]))
    for api_version, kind in kinds:
        for item in plane.items(api_version, kind):
            if not _is_the_servers_own(item["metadata"]["name"]):
                if item["metadata"].get("finalizers"):
                    plane.send("PATCH", plane.path(item), {"metadata": {"finalizers": None}})
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                plane.send("DELETE", plane.path(item), options)
    for namespace in plane.items("v1", "Namespace"):
        if namespace["metadata"]["name"] not in _BUILT_IN_NAMESPACES:
            # The namespace controller's last step.
            terminating = plane.request("DELETE", plane.path(namespace))
            plane.request("PUT", f"{plane.path(namespace)}/finalize", terminating | {"spec": {}})


def _is_the_servers_own(name):
    return name.startswith(("system-", "apiserver-", "extension-apiserver-", "kube-apiserver-"))
