"""The chart's admission policy and its binding, as the connector sees them."""

from tests.support.builders import manifest

API = "admissionregistration.k8s.io/v1"
POLICY = manifest(API, "ValidatingAdmissionPolicy", "submitter")


def binding(action="Deny", generation=1, keys="slotstream/user", exempt="kube-system"):
    scope = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [exempt]}
    spec = {
        "policyName": "submitter",
        "validationActions": [action, "Audit"],
        "matchResources": {"namespaceSelector": {"matchExpressions": [scope]}},
    }
    marks = {"slotstream/checked-keys": keys}
    made = manifest(API, "ValidatingAdmissionPolicyBinding", "submitter", annotations=marks, spec=spec)
    made["metadata"]["generation"] = generation
    return made
