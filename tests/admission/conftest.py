"""A control plane of its own, since it has users, MutatingAdmissionPolicy and controllers under their own accounts."""

import pytest

from tests.admission.cluster import ACCOUNTS, CASES, Cluster
from tests.support.servers.availability import skip_if_unavailable
from tests.support.servers.kubernetes import definition
from tools.stack.control_plane import control_plane
from tools.stack.manifests import manifest, node

OPTIONS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
CONTROLLERS = (
    "job",
    "cronjob",
    "deployment",
    "replicaset",
    "replicationcontroller",
    "statefulset",
    "daemonset",
)
RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture(scope="session")
def cluster():
    """Each namespace has a release of the chart to itself, with the settings that its name suggests."""
    with (
        skip_if_unavailable(),
        control_plane(*OPTIONS, users=ACCOUNTS) as plane,
        plane.controller_manager(CONTROLLERS, "--use-service-account-credentials"),
    ):
        custom = [case for case in CASES if "." in case.api_version]
        plane.install(*(definition(case.api_version, case.kind) for case in custom))
        plane.create(node("a", 64))
        # Far more than `edit`, so that no refusal is RBAC's.
        everything = [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]
        plane.create(manifest(RBAC, "ClusterRole", "everything", rules=everything))
        rights = {
            "roleRef": {"kind": "ClusterRole", "name": "everything"},
            "subjects": [{"kind": "User", "name": name} for name in ACCOUNTS],
        }
        for namespace in ("denying", "stamping", "warning", "owned", "exempt"):
            plane.create(manifest("v1", "Namespace", namespace))
            plane.create(manifest(RBAC, "RoleBinding", "users", namespace, **rights))
        made = Cluster(plane)
        made.install("denying", action="deny", stamp=False, namespaces=["denying", "owned"])
        made.install("stamping", action="deny", namespaces=["stamping"])
        made.install("warning", namespaces=["warning"])
        made.wait_for_policies()
        yield made
