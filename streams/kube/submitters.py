"""What the chart's admission policy and its binding prove about the users whom pods name."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from streams.kube.readers import creation_time
from streams.kube.selectors import selects
from streams.kubetypes.admission import AdmissionBinding, AdmissionPolicy
from streams.kubetypes.meta import KubeObject
from streams.timestamps import SECOND

POLICY = "ValidatingAdmissionPolicy.admissionregistration.k8s.io"
BINDING = "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io"

_CHECKED_KEYS = "slotstream/checked-keys"
# An API server takes up new policies once a second, and creation times are cut to whole seconds.
_TAKES_EFFECT = 5 * SECOND


@dataclass(frozen=True, slots=True)
class SubmitterCheck:
    """A binding with its policy."""

    binding: AdmissionBinding
    policy: AdmissionPolicy

    @property
    def denies(self) -> bool:
        return "Deny" in self.binding.spec.validation_actions

    @property
    def since(self) -> int | None:
        """Since when it has been as it is. None once the binding has been edited, which is not dated."""
        created = [creation_time(each.metadata) for each in (self.binding, self.policy)]
        return (
            max(created) + _TAKES_EFFECT if all(created) and self.binding.metadata.generation == 1 else None
        )

    @property
    def keys(self) -> list[str]:
        return self.binding.metadata.annotations[_CHECKED_KEYS].split(",")

    def vouches(self, key: str, namespace: str, created: int) -> bool:
        """Whether it would have refused another's name under this key, in an object created at this time."""
        since, selector = self.since, self.binding.spec.match_resources.namespace_selector
        return (
            self.denies
            and since is not None
            and since <= created
            and key in self.keys
            and selects(selector, {"kubernetes.io/metadata.name": namespace})
        )


def submitter_checks(
    bindings: Iterable[KubeObject], policies: Collection[KubeObject]
) -> Iterator[SubmitterCheck]:
    """Pair the chart's bindings with their policies. A binding without its policy does nothing."""
    for binding in bindings:
        if isinstance(binding, AdmissionBinding) and _CHECKED_KEYS in binding.metadata.annotations:
            for policy in policies:
                if isinstance(policy, AdmissionPolicy) and policy.metadata.name == binding.spec.policy_name:
                    yield SubmitterCheck(binding, policy)
