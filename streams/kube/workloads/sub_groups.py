"""Marks our copy of a pod with its Volcano subgroup, and states the subgroup's topology as pod affinity."""

from collections.abc import Sequence

from streams.kube.selectors import selects
from streams.kube.workloads.hyper_nodes import HyperNodeTree
from streams.kubetypes.meta import LabelSelector
from streams.kubetypes.pod import Affinity, Pod, PodAffinity, PodTerm, PreferredPodTerm
from streams.model.pod_group import SUB_GROUP, SubGroupPolicy

_STRONGEST = 100


def mark_sub_group(pod: Pod, job_key: str, policies: Sequence[SubGroupPolicy], tree: HyperNodeTree) -> None:
    """The first policy that selects the pod applies. A pod that lacks one of its keys is in no subgroup."""
    labels = pod.metadata.labels
    labels.pop(SUB_GROUP, None)
    for index, policy in enumerate(policies):
        if (policy.selector and not selects(policy.selector, labels)) or not labels.keys() >= {
            *policy.label_keys
        }:
            continue
        labels[SUB_GROUP] = ":".join((str(index), job_key, *(labels[key] for key in policy.label_keys)))
        tiers = tree.allowed_labels(policy.tier_limit) if policy.tier_limit else ()
        if policy.tier_limit and tiers and not pod.spec.node_name:
            affinity = pod.spec.affinity = pod.spec.affinity or Affinity()
            near = affinity.pod_affinity = affinity.pod_affinity or PodAffinity()
            terms = [PodTerm(tier, LabelSelector({SUB_GROUP: labels[SUB_GROUP]})) for tier in tiers]
            if policy.tier_limit.hard:
                near.required.append(terms.pop(0))
            near.preferred += [PreferredPodTerm(_STRONGEST, term) for term in terms]
        return
