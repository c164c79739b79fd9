"""Whom an allocation is charged to, and under which labels."""

from functools import lru_cache

from streams.kube.submitters import BINDING, POLICY, submitter_checks
from streams.kube.workloads.table import GENERATED_LABEL_PREFIXES
from streams.kubetypes.meta import Metadata
from streams.model import ClusterInfo
from streams.settings.accounting import AccountingSettings

EXTRA_LABELS = "slotstream/labels"

_LABEL_SETS_KEPT = 1024
_GENERATED_LABELS = frozenset(
    (
        "controller-revision-hash",
        "controller-uid",
        "job-name",
        "pod-template-generation",
        "pod-template-hash",
        "rollouts-pod-template-hash",
    )
)
_GENERATED_PREFIXES = (
    "slotstream/",
    "apps.kubernetes.io/",
    "scheduling.x-k8s.io/",
    "statefulset.kubernetes.io/",
    *GENERATED_LABEL_PREFIXES,
)


class Attribution:
    def __init__(self, settings: AccountingSettings, cluster: ClusterInfo) -> None:
        self._settings = settings
        self._cluster = cluster

    def user(self, subject: Metadata, namespace: Metadata | None) -> str:
        """Return the user to charge. The Namespace wins, because administrators control it, not users."""
        return (namespace and self.named_user(namespace)) or self.named_user(subject) or subject.namespace

    def named_user(self, source: Metadata) -> str:
        for key in self._settings.user_keys:
            if user := source.labels.get(key) or source.annotations.get(key):
                return user
        return ""

    def is_verified(self, pod: Metadata, namespace: Metadata | None, submitted: int) -> bool:
        """Whether the user is the Namespace's, or was checked by a policy that has denied since `submitted`."""
        if namespace and self.named_user(namespace):
            return True
        objects, unavailable = self._cluster.objects, self._cluster.unavailable
        if not objects[BINDING] or BINDING in unavailable or POLICY in unavailable:
            return False
        keys = (key for key in self._settings.user_keys if pod.labels.get(key) or pod.annotations.get(key))
        key = next(keys, None)
        checks = submitter_checks(objects[BINDING].values(), objects[POLICY].values())
        return key is not None and any(each.vouches(key, pod.namespace, submitted) for each in checks)

    def labels(self, pod: Metadata, namespace: Metadata | None) -> list[str]:
        """Return the labels to bill under, as `key=value`. The list is shared: do not change it."""
        own = [pair for pair in pod.labels.items() if not _is_generated(pair[0])]
        labels = _own_labels(pod.annotations.get(EXTRA_LABELS, ""), *own)
        return self.with_inherited(labels, namespace) if namespace else labels

    def with_inherited(self, labels: list[str], namespace: Metadata) -> list[str]:
        """Add the labels inherited from the Namespace. Its value of a key replaces the pod's."""
        for key in self._settings.inherited_keys:
            if value := namespace.labels.get(key) or namespace.annotations.get(key):
                labels = sorted(
                    [f"{key}={value}", *(each for each in labels if not each.startswith(f"{key}="))]
                )
        return labels


@lru_cache(maxsize=_LABEL_SETS_KEPT)
def _is_generated(key: str) -> bool:
    return key in _GENERATED_LABELS or key.startswith(_GENERATED_PREFIXES)


@lru_cache(maxsize=_LABEL_SETS_KEPT)
def _own_labels(extra: str, *labels: tuple[str, str]) -> list[str]:
    pairs = {f"{key}={value}" for key, value in labels}
    return sorted(pairs.union(filter(None, map(str.strip, extra.split(",")))))
