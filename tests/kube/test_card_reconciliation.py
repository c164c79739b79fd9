"""Nodes whose sources disagree, or leave something unsaid."""

from fractions import Fraction as F

import pytest

from streams.settings.gpus import HamiResources
from tests.kube.test_gpu_dialects import MIG, Known
from tests.support import gpus as g
from tests.support.gpus import GPU, node, pod

SHARED = f"{GPU}.shared"
KARPENTER = "karpenter.k8s.aws/instance-gpu-count"
A100 = "NVIDIA-A100-SXM4-40GB"


def labels(product, count, replicas=None, strategy=None, resource=GPU):
    values = {"product": product, "count": count, "replicas": replicas, "sharing-strategy": strategy}
    return {f"{resource}.{key}": str(value) for key, value in values.items() if value is not None}


def sevenths(count, *sharing):
    return labels(f"{A100}-MIG-1g.5gb", count, *sharing, resource=f"{MIG}1g.5gb")


# Capacity and labels; then the cards, the worth of a unit of the first resource, and a part of the warning.
CASES = {
    "sharing is labelled by resource": (
        {f"{MIG}1g.5gb": 14},
        labels(A100, 1, 0, "none") | sevenths(7, 2, "time-slicing"),
        (1, F(1, 14), None),
    ),
    "cards of two slices": (
        {GPU: 16},
        labels("NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition-MIG-1g.16gb", 16, 1, "none"),
        (8, F(1, 2), None),
    ),
    "an RTX PRO 5000": ({f"{MIG}1g.24gb": 2}, labels("NVIDIA-RTX-PRO-5000-Blackwell", 1), (1, F(1, 2), None)),
    "an unknown model": ({GPU: 7}, labels("NVIDIA-X1-MIG-1g.9gb", 7), (1, F(1, 7), "gpus.migSlices")),
    "replicas says 1": ({SHARED: 50, GPU: 0}, labels("Tesla-T4", 1, 1), (1, F(1, 50), "replicas is 1")),
    "discovery lacks the plugin's config": (
        {GPU: 8},
        labels("T4", 2, 1, "none"),
        (2, F(1, 4), "replicas is 1"),
    ),
    "replicas is ahead": ({GPU: 8}, labels("T4-SHARED", 8, 4, "time-slicing"), (8, 1, "replicas is 4")),
    "only the cloud counts": ({SHARED: 4}, {KARPENTER: "1"}, (1, F(1, 4), None)),
    "only the cloud counts, not renamed": ({GPU: 8}, {KARPENTER: "2"}, (2, F(1, 4), "no label says")),
    "only the cloud counts sliced instances": (
        {f"{MIG}1g.5gb": 28},
        {KARPENTER: "1"},
        (1, F(1, 28), "no label"),
    ),
    "nothing counts": ({SHARED: 4}, {}, (4, 1, "how often")),
    "count is outvoted": (
        {GPU: 8},
        labels("T4", 2, 1, "none") | {KARPENTER: "8"},
        (8, 1, "gpu.count gives 2"),
    ),
    "a card fell off the bus": ({GPU: 28}, labels("T4", 8, 4, "time-slicing"), (7, F(1, 4), "gives 8")),
    "count covers one of two models": ({GPU: 3}, labels("T4", 2, 1, "none"), (3, 1, "gives 2")),
    "one of two cards is sliced": (
        {GPU: 5},
        labels("T4", 2, 4, "time-slicing"),
        (2, F(2, 5), "replicas is 4"),
    ),
    "MIG labels are ahead": ({GPU: 8}, labels(f"{A100}-MIG-1g.5gb", 56, 1), (8, 1, "MIG profile")),
    "earlier MIG layouts": (
        {f"{MIG}1g.5gb": 56, GPU: 8, f"{MIG}7g.40gb": 8},
        labels(A100, 8) | sevenths(56),
        (8, F(1, 7), "earlier layout"),
    ),
    "the name from before sharing": ({SHARED: 8, GPU: 2}, labels("T4", 2, 4), (2, F(1, 4), "earlier layout")),
    "the name from sharing": ({GPU: 2, SHARED: 8}, labels("T4", 2, 1, "none"), (2, 1, "earlier layout")),
    "sliced cards beside partitioned ones": (
        {GPU: 8, f"{MIG}1g.5gb": 14},
        labels(f"{A100}-SHARED", 4, 4, "time-slicing") | sevenths(14, 1, "none"),
        (4, F(1, 4), None),
    ),
}


@pytest.mark.parametrize(("capacity", "labelled", "right"), CASES.values(), ids=CASES)
def test_reading_that_fits_most_sources(capacity, labelled, right):
    known, (cards, worth, warning) = Known(node("n1", capacity, labelled)), right
    assert (known.gpus.total, known.use(pod("p", {next(iter(capacity)): 1})).gpus) == (cards, worth)
    assert warning in " ".join(known.gpus.warnings) if warning else not known.gpus.warnings


def test_nothing_is_placed_on_a_leftover_resource():
    known = Known(node("n1", *CASES["earlier MIG layouts"][:2]))
    assert known.demand(pod("p", {GPU: 1})) is known.demand(pod("p", {f"{MIG}7g.40gb": 1})) is None


def test_configured_slices_settle_an_unknown_model():
    gpus = Known(node("n1", {GPU: 6}, labels("NVIDIA-X1-MIG-1g.9gb", 6)), mig_slices={"x1": 3}).gpus
    assert (gpus.total, gpus.warnings) == (2, [])


@pytest.mark.parametrize(
    ("count", "memory", "settings"),
    [
        ("nvidia.com/vgpu", "nvidia.com/gpumem", {}),
        ("hami.io/gpu", "nvidia.com/gpumem", {}),
        ("nvidia.com/sharedgpu", "nvidia.com/gpumem", {}),
        ("x.io/card", "x.io/mib", {"hami_resources": HamiResources("x.io/card", "x.io/mib")}),
    ],
)
def test_hami_under_other_names(count, memory, settings):
    made = node("n1", {count: 20}, annotations=g.hami_node("n1")["metadata"]["annotations"])
    known = Known(made, **settings)
    use = known.use(pod("p", {count: 1, memory: 4000}, {g.HAMI_RECORD: "GPU-0,NVIDIA,4000,0:;"}))
    assert (known.gpus.total, use.gpus, known.gpus.warnings) == (2, F(1, 4), [])


def test_register_that_outlived_hami_is_set_aside():
    made = g.sliced_node("n1", 2, 4)
    made["metadata"]["annotations"] = g.hami_node("n1")["metadata"]["annotations"]
    assert Known(made).use(pod("p", {GPU: 1})).gpus == F(1, 4)


def test_resource_slices_count_the_cards_behind_time_slices():
    known = Known(node("n1", {GPU: 8}), g.resource_slice("n1"))
    assert (known.gpus.total, known.use(pod("p", {GPU: 1})).gpus) == (2, F(1, 4))


def test_dra_share_is_its_part_of_any_consumed_capacity():
    device = g.device("gpu-0", uuid="GPU-0")
    device["capacity"]["shares"] = {"value": "4"}
    claim = g.claim("c", ["gpu-0"], ["p"], shareID="s", consumedCapacity={"memory": "0", "shares": "1"})
    known = Known(node("n1", {}), g.resource_slice("n1", [device]), claim)
    assert known.use(g.claiming_pod("p", "c")).gpus == F(1, 4)


def test_card_that_is_also_a_vfio_device_counts_once():
    bus = {"resource.kubernetes.io/pciBusID": "0000:01:00.0"}
    devices = [
        g.device("gpu-0", uuid="GPU-a", **bus),
        g.device("gpu-vfio-0", "0", uuid="b", type="vfio", **bus),
    ]
    assert Known(node("n1", {}), g.resource_slice("n1", devices)).gpus.card_uuids == ("GPU-a",)
