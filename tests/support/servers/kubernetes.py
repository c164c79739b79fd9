"""A real kube-apiserver, started once per run and emptied after each test."""

import uuid

import pytest

from tests.support.servers.availability import skip_if_unavailable
from tools.stack.control_plane import control_plane
from tools.stack.manifests import manifest
from tools.stack.processes import wait_until

_BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
_EMPTIED = {
    "batch/v1": ["Job"],
    "apps/v1": ["Deployment", "ReplicaSet"],
    "v1": [
        "Pod",
        "Node",
        "Event",
        "ResourceQuota",
        "LimitRange",
        "Secret",
        "ConfigMap",
        "PersistentVolumeClaim",
        "PersistentVolume",
    ],
    "policy/v1": ["PodDisruptionBudget"],
    "coordination.k8s.io/v1": ["Lease"],
    "scheduling.k8s.io/v1": ["PriorityClass"],
    "storage.k8s.io/v1": ["StorageClass", "CSIDriver", "CSINode", "CSIStorageCapacity"],
    "resource.k8s.io/v1": ["ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass"],
    "resource.k8s.io/v1alpha3": ["DeviceTaintRule"],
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


def node_of(kube, pod):
    return kube.get(pod)["spec"].get("nodeName")


def scheduled_condition(kube, pod):
    conditions = kube.get(pod)["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def events_of(kube, pod, reason):
    """The messages of a pod's Kubernetes Events."""
    return [
        event["message"]
        for event in kube.items("v1", "Event")
        if (event["involvedObject"].get("uid"), event["reason"]) == (pod["metadata"]["uid"], reason)
    ]


def refuse_bindings(kube, pod):
    """Have the server refuse each Binding of this pod with `not on my watch`."""
    api, name = "admissionregistration.k8s.io/v1", pod["metadata"]["name"]
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"object.metadata.name != '{name}'", "message": "not on my watch"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    kube.create(manifest(api, "ValidatingAdmissionPolicy", name, spec=policy))
    binding = {"policyName": name, "validationActions": ["Deny"]}
    kube.create(manifest(api, "ValidatingAdmissionPolicyBinding", name, spec=binding))
    trial = manifest("v1", "Binding", name, target={"name": "any"})
    path = f"{kube.path(pod)}/binding?dryRun=All"
    wait_until(lambda: b"not on my watch" in kube.send("POST", path, trial).data, "the policy to apply")


def disruption_budget(kube, labels, allowed):
    """A budget over the pods with these labels, with the status that its controller would give it."""
    spec = {"selector": {"matchLabels": labels}, "minAvailable": 1}
    budget = kube.create(manifest("policy/v1", "PodDisruptionBudget", "budget", spec=spec))
    counts = {"currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 1 + allowed}
    return kube.patch(
        budget, {"status": {"observedGeneration": 1, "disruptionsAllowed": allowed, **counts}}, "status"
    )


def restricted_kubeconfig(kube, path, rules):
    """A kubeconfig for a new service account that has only these RBAC rules."""
    api, name = "rbac.authorization.k8s.io/v1", f"user-{uuid.uuid4().hex}"
    account = kube.create(manifest("v1", "ServiceAccount", name))
    kube.create(manifest(api, "ClusterRole", name, rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
    role = {"kind": "ClusterRole", "name": name}
    kube.create(manifest(api, "ClusterRoleBinding", name, roleRef=role, subjects=subjects))
    token = kube.request("POST", f"{kube.path(account)}/token", {"spec": {}})["status"]["token"]
    return kube.write_kubeconfig(path, {"token": token})


def _empty(plane):
    kinds = [(api_version, kind) for api_version, names in _EMPTIED.items() for kind in names]
    for installed in plane.items("apiextensions.k8s.io/v1", "CustomResourceDefinition"):
        spec = installed["spec"]
        version = next(each["name"] for each in spec["versions"] if each["served"])
        kinds.append((f"{spec['group']}/{version}", spec["names"]["kind"]))
    for api_version, kind in kinds:
        for item in plane.items(api_version, kind):
            if not _outlives_a_test(item["metadata"]["name"]):
                if item["metadata"].get("finalizers"):
                    plane.send("PATCH", plane.path(item), {"metadata": {"finalizers": None}})
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                plane.send("DELETE", plane.path(item), options)
    for namespace in plane.items("v1", "Namespace"):
        if namespace["metadata"]["name"] not in _BUILT_IN_NAMESPACES:
            # The namespace controller's last step.
            terminating = plane.request("DELETE", plane.path(namespace))
            plane.request("PUT", f"{plane.path(namespace)}/finalize", terminating | {"spec": {}})


def _outlives_a_test(name):
    """The server's own objects; a fixture of wider scope names its own `system-...` too."""
    return name.startswith(("system-", "apiserver-", "extension-apiserver-", "kube-apiserver-"))
