"""Whom an allocation is charged to, and under which labels."""

from streams.kube.objects.meta import Metadata
from streams.settings.accounting import AccountingSettings

EXTRA_LABELS = "slotstream/labels"

_GENERATED_LABELS = frozenset(
    (
        "controller-revision-hash",
        "controller-uid",
        "job-name",
        "pod-template-generation",
        "pod-template-hash",
        "rollouts-pod-template-hash",
        "runai-gpu-group",
    )
)
_GENERATED_PREFIXES = (
    "slotstream/",
    "apps.kubernetes.io/",
    "batch.kubernetes.io/",
    "jobset.sigs.k8s.io/",
    "kueue.x-k8s.io/managed",
    "kueue.x-k8s.io/pod",
    "ray.io/",
    "runai-gpu-group/",
    "scheduling.x-k8s.io/",
    "statefulset.kubernetes.io/",
    "training.kubeflow.org/",
    "volcano.sh/",
)


class Attribution:
    def __init__(self, settings: AccountingSettings) -> None:
        self._settings = settings

    def user(self, subject: Metadata, namespace: Metadata | None) -> str:
        """The Namespace comes first, because administrators control it and users control their pods."""
        for source in (namespace, subject) if namespace else (subject,):
            for key in self._settings.user_keys:
                user = source.labels.get(key) or source.annotations.get(key)
                if user:
                    return user
        return subject.namespace

    def labels(self, pod: Metadata, namespace: Metadata | None) -> list[str]:
        labels = {
            key: value
            for key, value in pod.labels.items()
            if key not in _GENERATED_LABELS and not key.startswith(_GENERATED_PREFIXES)
        }
        if namespace:
            for key in self._settings.inherited_keys:
                inherited = namespace.labels.get(key) or namespace.annotations.get(key)
                if inherited:
                    labels[key] = inherited
        pairs = [f"{key}={value}" for key, value in labels.items()]
        extra = pod.annotations.get(EXTRA_LABELS)
        return sorted({*pairs, *filter(None, map(str.strip, extra.split(",")))} if extra else pairs)
