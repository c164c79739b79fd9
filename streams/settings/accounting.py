"""Whom and what an allocation is attributed to."""

from streams.settings.section import Section


class AccountingSettings(Section, frozen=True):
    user_keys: tuple[str, ...] = ("slotstream/user",)
    """Labels or annotations that name the user: on the Namespace first, then on the pod."""
    inherited_keys: tuple[str, ...] = ()
    """Labels or annotations of a Namespace that its pods inherit as labels."""
    pool_labels: tuple[str, ...] = (
        "slotstream/pool",
        "karpenter.sh/nodepool",
        "karpenter.sh/provisioner-name",
        "cloud.google.com/gke-nodepool",
        "eks.amazonaws.com/nodegroup",
        "alpha.eksctl.io/nodegroup-name",
        "kubernetes.azure.com/agentpool",
        "agentpool",
        "alibabacloud.com/nodepool-id",
    )
