"""What each dialect makes of nodes and pods."""

import json
import random
from fractions import Fraction as F

import msgspec
import pytest

from streams.kube.gpu import GPU_ANNOTATION_PREFIXES, GpuCatalog
from streams.kube.gpu.details import NodeDetails, UseDetails
from streams.kube.kinds import kind_of
from streams.kube.pruning import Pruner
from streams.kube.requests import effective_request
from streams.model.gpus import NO_GPUS, NO_USE, CardDemand
from streams.settings import Settings
from streams.settings.gpus import GpuSettings
from tests.support import gpus as g
from tests.support.gpus import GPU, node, pod

MIG = "nvidia.com/mig-"


def read(manifest):
    return Pruner(Settings()).read(kind_of(manifest["apiVersion"], manifest["kind"]), manifest)


class Known:
    """A catalog that has seen these objects, of which at most one is a node."""

    def __init__(self, *objects, **settings):
        self.catalog = GpuCatalog(GpuSettings(**settings))
        for each in objects:
            self.catalog.observe(read(each), deleted=False)
        self.gpus = next((self.catalog.node(read(each)) for each in objects if each["kind"] == "Node"), None)

    def request(self, manifest):
        found = read(manifest)
        return self.catalog.request(found, effective_request(found.spec))

    def demand(self, manifest):
        return self.catalog.demand(self.request(manifest), self.gpus)

    def use(self, manifest):
        return self.catalog.use(read(manifest), self.request(manifest), self.gpus)


@pytest.mark.parametrize("case", g.DIALECTS.values(), ids=g.DIALECTS)
def test_node_and_pod_are_counted_in_physical_gpus(case):
    known = Known(*case.objects)
    use = known.use(case.pod)
    assert (known.gpus.total, use.gpus, use.provisional) == (case.total, case.gpus, False)
    assert "warnings" not in {**known.gpus.details, **use.details}


@pytest.mark.parametrize("case", g.DIALECTS.values(), ids=g.DIALECTS)
def test_amount_is_provisional_until_the_node_is_seen(case):
    assert Known().use(case.pod).provisional
    assert Known(node("n1", {})).use(case.pod).provisional


def test_no_gpus_and_the_plain_case_allocate_nothing():
    known = Known(node("n1", {GPU: 8}))
    assert Known(node("n1", {GPU: 0, "gpu.intel.com/monitoring": 1})).gpus is NO_GPUS
    assert known.use(pod("p")) is NO_USE
    assert known.use(pod("a", {GPU: 1})) is known.use(pod("b", {GPU: 1}))


@pytest.mark.parametrize(
    ("labels", "model"),
    [
        (
            {g.PRODUCT: "A100-SXM4-40GB-MIG-1g.5gb-SHARED", "karpenter.k8s.aws/instance-gpu-name": "a100"},
            "A100-SXM4-40GB",
        ),
        ({g.PRODUCT: "Tesla-T4-SHARED"}, "Tesla-T4"),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, "nvidia-l4"),
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "a10g"),
    ],
)
def test_model_is_feature_discoverys_else_the_vendors(labels, model):
    assert Known(node("n1", {GPU: 7}, labels)).gpus.model == model


def test_configured_resources_are_cards():
    settings = {"resources": ("example.com/npu",), "units_per_card": {"gpu.intel.com/i915": 10}}
    known = Known(node("n1", {"example.com/npu": 2, "gpu.intel.com/i915": 10, "amd.com/gpu": 4}), **settings)
    assert known.gpus.total == 3
    assert known.use(pod("p", {"example.com/npu": 1, "gpu.intel.com/i915": 5})).gpus == F(3, 2)


@pytest.mark.parametrize(
    ("manifest", "total", "unhealthy", "cards"),
    [
        (node("n1", {GPU: 8}, allocatable={GPU: 6}), 8, 2, 6),
        (node("n1", {GPU: 8}, allocatable={GPU: 0}), 8, 8, 0),
        (node("n1", {f"{MIG}3g.20gb": 2}, allocatable={f"{MIG}3g.20gb": 0}), 1, 1, 0),
        (node("n1", {GPU: 8}, {"nvidia.com/gpu.replicas": "4"}, allocatable={GPU: 4}), 2, 1, 0),
        (g.share_node("n1", allocatable={g.MEMORY: 45}), 4, 1, 4),
        (g.hami_node("n1", unhealthy=[0]), 2, 1, 2),
    ],
)
def test_failed_gpus_stay_in_the_total(manifest, total, unhealthy, cards):
    gpus = Known(manifest).gpus
    assert (gpus.total, gpus.unhealthy, gpus.cards) == (total, unhealthy, cards)


@pytest.mark.parametrize(
    ("product", "profile", "instances", "cards", "share"),
    [
        ("A100-SXM4-40GB", "1g.5gb.me", 1, 1, F(1, 7)),
        ("A100-SXM4-40GB", "1g.10gb", 32, 8, F(1, 7)),
        ("A100-SXM4-80GB", "1g.10gb", 56, 8, F(1, 7)),
        ("A100-SXM4-80GB", "2g.20gb", 24, 8, F(2, 7)),
        ("H100-80GB-HBM3", "4g.40gb", 8, 8, F(4, 7)),
        ("H100-80GB-HBM3", "7g.80gb", 2, 2, 1),
        ("NVIDIA-H100-NVL", "1g.24gb", 4, 1, F(1, 7)),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "1g.24gb", 4, 1, F(1, 4)),
        ("NVIDIA-A30", "2g.12gb", 4, 2, F(1, 2)),
    ],
)
def test_mig_instance_is_its_share_of_the_compute_slices(product, profile, instances, cards, share):
    known = Known(g.mig_node("n1", {MIG + profile: instances}, product))
    assert known.gpus.total == cards
    assert known.demand(pod("p", {MIG + profile: 1})) == CardDemand(share, 0)


def test_mixed_strategy_label_counts_cards_that_are_partly_laid_out():
    labels = {"nvidia.com/gpu.count": "4"}
    assert Known(g.mig_node("n1", {GPU: 1, f"{MIG}1g.5gb": 3}, **labels)).gpus.total == 4


def test_time_sliced_mig_instance():
    labels = {f"{MIG}1g.5gb.replicas": "2"}
    known = Known(g.mig_node("n1", {f"{MIG}1g.5gb.shared": 14}, **labels))
    assert (known.gpus.total, known.use(pod("p", {f"{MIG}1g.5gb.shared": 1})).gpus) == (1, F(1, 14))


def test_gke_labels_tell_partitions_and_time_sharing():
    labels = {
        "cloud.google.com/gke-gpu-partition-size": "1g.5gb",
        "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
        "cloud.google.com/gke-max-shared-clients-per-gpu": "3",
    }
    known = Known(node("n1", {GPU: 21}, labels))
    assert (known.gpus.total, known.use(pod("p", {GPU: 1})).gpus) == (1, F(1, 21))


def test_replicas_of_zero_mean_one():
    assert Known(node("n1", {GPU: 4}, {"nvidia.com/gpu.replicas": "0"})).gpus.total == 4


def test_renamed_shares_leave_the_other_cards_whole():
    known = Known(node("n1", {GPU: 1, f"{GPU}.shared": 8}, {"nvidia.com/gpu.replicas": "4"}))
    assert (known.gpus.total, known.use(pod("p", {GPU: 1})).gpus) == (3, 1)


def test_mps_refuses_a_container_two_units():
    assert Known(g.sliced_node("n1", 1, 4, "mps")).demand(pod("p", {GPU: 2})) is None
    assert Known(g.sliced_node("n1", 1, 4)).demand(pod("p", {GPU: 2})) == CardDemand(F(1, 2), 0)


def test_gpushare_in_mebibytes():
    use = Known(g.share_node("n1", 2, 16384)).use(pod("p", {g.MEMORY: 4096}, {g.INDEX: "1"}))
    assert (use.shares, use.details["memory"]) == (((1, F(1, 4)),), 4 * 2**30)


@pytest.mark.parametrize(
    "annotations", [{}, {g.INDEX: "-1"}, {g.ALLOCATION: "{"}, {g.ALLOCATION: '{"0":{"0":1}}'}]
)
def test_gpushare_bills_the_limit_whatever_the_annotations_say(annotations):
    use = Known(g.share_node("n1")).use(pod("p", {g.MEMORY: 6}, annotations))
    assert use.gpus == F(2, 5) == use.unindexed + sum(share for _, share in use.shares)


def test_gpushare_pod_must_fit_on_one_card():
    known = Known(g.share_node("n1"))
    assert known.demand(pod("p", {g.MEMORY: 15})) == CardDemand(F(1), 1, F(1))
    assert known.demand(pod("p", {g.MEMORY: 16})) is None


def test_gpushare_binding_has_what_the_device_plugin_looks_for():
    known = Known(g.share_node("n1"))
    request = known.request(pod("p", {g.MEMORY: 3}))
    assert known.catalog.binding_annotations(request, known.gpus, [2], 1_700_000_000_123) == {
        "ALIYUN_COM_GPU_MEM_IDX": "2",
        "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
        "ALIYUN_COM_GPU_MEM_ASSUME_TIME": "1700000000123000000",
        "ALIYUN_COM_GPU_MEM_POD": "3",
        "ALIYUN_COM_GPU_MEM_DEV": "15",
    }


@pytest.mark.parametrize(
    "manifest",
    [g.share_node("n1", allocatable={g.MEMORY: 45}), node("n1", {g.MEMORY: 60, g.COUNT: 4, GPU: 4})],
    ids=["a card failed", "two plugins"],
)
def test_gpushare_node_is_not_bound_to_when_a_free_card_cannot_be_told(manifest):
    gpus = Known(manifest).gpus
    assert (gpus.total, gpus.bindable) == (4, False)


def test_gpushare_pod_is_not_bound_if_the_binding_cannot_say_it_all():
    assert not Known().request(pod("p", {g.MEMORY: 3, g.CORES: 30})).bindable
    assert not Known().request(pod("p", {g.MEMORY: 3}, {g.ALLOCATION: '{"0":{"1":3}}'})).bindable


def test_hami_reads_the_older_register():
    register = (
        "GPU-a,10,32768,100,NVIDIA-Tesla V100,0,true:"
        "GPU-b,10,16384,100,NVIDIA-Tesla V100,0,false,1,hami-core:"
    )
    known = Known(node("n1", {GPU: 20}, annotations={g.HAMI_REGISTER: register}))
    record = {g.HAMI_RECORD: "GPU-a,NVIDIA,8192,30:;,,0,0:;GPU-a[1-2],NVIDIA,8192,30:;"}
    use = known.use(pod("p", {GPU: 2, "nvidia.com/gpumem": 8192}, record))
    assert (known.gpus.model, known.gpus.unhealthy_cards) == ("Tesla-V100", {1})
    assert (use.gpus, use.shares) == (F(1, 2), ((0, F(3, 5)),))


@pytest.mark.parametrize(
    ("limits", "demand"),
    [
        ({GPU: 1}, CardDemand(F(1), 1)),
        ({GPU: 2, "nvidia.com/gpumem-percentage": 25}, CardDemand(F(1, 2), 2, F(1, 4))),
        ({"nvidia.com/gpumem": 4000, "nvidia.com/gpucores": 50}, CardDemand(F(1, 4), 1, F(1, 2))),
        ({GPU: 1, "nvidia.com/gpumem": 4000, "nvidia.com/gpucores": 100}, CardDemand(F(1), 1)),
        ({GPU: 1, "nvidia.com/gpumem": 16001}, None),
        ({GPU: 3, "nvidia.com/gpumem": 1}, None),
    ],
)
def test_hami_demand(limits, demand):
    assert Known(g.hami_node("n1")).demand(pod("p", limits)) == demand


def test_hami_default_memory_shows_in_the_record():
    assert Known(g.hami_node("n1")).use(
        pod("p", {GPU: 1}, {g.HAMI_RECORD: "GPU-1,NVIDIA,4000,0:;"})
    ).gpus == F(1, 4)


@pytest.mark.parametrize(
    ("limits", "gpus"),
    [
        ({GPU: 2, "nvidia.com/gpumem": 6000}, F(3, 4)),
        ({GPU: 1, "nvidia.com/gpumem-percentage": 50}, F(1, 2)),
        ({GPU: 1, "nvidia.com/gpucores": 100}, 1),
    ],
)
def test_hami_record_cannot_lessen_the_bill_for_a_named_size(limits, gpus):
    use = Known(g.hami_node("n1")).use(pod("p", limits, {g.HAMI_RECORD: "GPU-0,NVIDIA,1,0:;"}))
    assert use.gpus == gpus
    assert "less than" in use.details["warnings"][0]


def test_hami_record_may_round_a_percentage_down():
    known = Known(node("n1", {GPU: 10}, annotations={g.HAMI_REGISTER: "GPU-0,10,15109,100,T4,0,true:"}))
    limits = {GPU: 1, "nvidia.com/gpumem-percentage": 50}
    use = known.use(pod("p", limits, {g.HAMI_RECORD: "GPU-0,NVIDIA,7554,0:;"}))
    assert (use.gpus, use.provisional) == (F(7554, 15109), False)


def test_unreadable_register_does_not_inflate_the_node():
    gpus = Known(node("n1", {GPU: 40}, annotations={g.HAMI_REGISTER: "[{"})).gpus
    assert gpus.total == 4
    assert g.HAMI_REGISTER in gpus.details["warnings"][0]


def test_kai_memory_is_rounded_up_to_a_hundredth():
    known = Known(node("n1", {GPU: 4}, {"nvidia.com/gpu.memory": "15360"}))
    asking = pod("p", {}, {"gpu-memory": "2000", "gpu-fraction-num-devices": "2"})
    assert known.demand(asking) == CardDemand(F(28, 100), 2, F(14, 100))
    assert Known(node("n1", {GPU: 4})).demand(asking) is None


@pytest.mark.parametrize("fraction", ["0", "-0.5", "1.5", "half", "", "NaN"])
def test_kai_fraction_out_of_range_waits(fraction):
    assert "gpu-fraction" in Known().request(pod("p", {}, {"gpu-fraction": fraction})).problem


def test_annotations_cannot_lessen_the_bill_for_whole_cards():
    annotations = {"gpu-fraction": "0.01", "slotstream/devices": "0", g.HAMI_RECORD: "GPU-0,NVIDIA,1,0:;"}
    use = Known(node("n1", {GPU: 8})).use(pod("p", {GPU: 8}, annotations))
    assert (use.gpus, use.unindexed, len(use.details["warnings"])) == (8, 8, 2)


def test_devices_annotation_gives_the_cards():
    known = Known(node("n1", {GPU: 4}))
    assert known.use(pod("p", {GPU: 2}, {"slotstream/devices": "3,1"})).shares == ((1, 1), (3, 1))
    assert known.use(pod("p", {}, {"gpu-fraction": ".5", "slotstream/devices": "2"})).shares == (
        (2, F(1, 2)),
    )


def test_topology_follows_its_config_map():
    config_map = g.topology_map("n1", devices='{"0": "Healthy", "1": "Xid 79"}')
    known = Known(g.topology_node("n1"), config_map)
    assert (known.gpus.dialect, known.gpus.unhealthy_cards) == ("topology", {1})
    assert known.catalog.observe(read(config_map), deleted=True) == ({"n1"}, set())
    without = known.catalog.node(read(g.topology_node("n1")))
    assert (without.total, without.bindable, len(without.details["warnings"])) == (4, False, 1)


def test_dra_counts_overlapping_partitions_and_old_generations_once():
    partitions = [
        g.device("gpu-0", uuid="GPU-0", counters="set-0"),
        g.device("gpu-0-vfio", uuid="GPU-0"),
        *(g.device(f"gpu-0-mig-{n}", "5Gi", "set-0", profile="1g.5gb", parentUUID="GPU-0") for n in range(7)),
        g.device("other", "40Gi", "set-1"),
        g.device("other-half", "20Gi", "set-1"),
    ]
    known = Known(
        node("n1", {}),
        g.resource_slice("n1", partitions, generation=2),
        g.resource_slice("n1", [g.device("gone")], name="old"),
        g.resource_slice("n1", [g.device("channel-0")], name="channels", driver="compute-domain.nvidia.com"),
        g.claim("c", ["gpu-0-mig-1", "gpu-0-mig-2", "other-half"], ["p"]),
    )
    assert (known.gpus.total, known.gpus.model) == (2, "NVIDIA-A100-SXM4-40GB")
    assert known.use(g.claiming_pod("p", "c")).shares == ((0, F(2, 7)), (1, F(1, 2)))


@pytest.mark.parametrize(
    ("claim", "gpus"),
    [
        (g.claim("c", ["gpu-0"], ["p", "q", "r"]), F(1, 3)),
        (g.claim("c", ["gpu-0", "gpu-0"], ["p"]), 1),
        (g.claim("c", ["gpu-0"], ["p"], shareID="s", consumedCapacity={"memory": "10Gi"}), F(1, 4)),
        (g.claim("c", ["gpu-0"], ["p"], adminAccess=True), 0),
        (g.claim("c", ["eth0"], ["p"], driver="dra.net"), 0),
    ],
)
def test_dra_claim(claim, gpus):
    use = Known(node("n1", {}), g.resource_slice("n1"), claim).use(g.claiming_pod("p", "c"))
    assert (use.gpus, use.provisional) == (gpus, False)


def test_dra_finds_generated_claims_and_counts_an_extended_resource_once():
    known = Known(node("n1", {GPU: 2}), g.resource_slice("n1"), g.claim("made", ["gpu-0"], ["p"]))
    templated = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    templated["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "made"}]
    extended = pod("p", {GPU: 1})
    extended["status"]["extendedResourceClaimStatus"] = {"resourceClaimName": "made"}
    assert (known.gpus.total, known.use(templated).gpus, known.use(extended).gpus) == (2, 1, 1)


def test_dra_names_whom_a_change_concerns():
    catalog = Known(g.claim("c", ["gpu-0"], ["p"])).catalog
    assert catalog.observe(read(g.resource_slice("n1")), deleted=False) == ({"n1"}, {"uid-p"})
    assert catalog.observe(read(g.claim("c", ["gpu-0"], ["q"])), deleted=False) == (set(), {"uid-p", "uid-q"})
    assert catalog.observe(read(g.resource_slice("n1")), deleted=True) == ({"n1"}, {"uid-q"})
    assert catalog.node(read(node("n1", {}))) is NO_GPUS


def damaged(text, chance):
    noise = [
        "",
        "-",
        "0",
        "9" * 30,
        "1e999",
        ",",
        ":",
        ";",
        "{",
        "[" * 5000,
        '"',
        "null",
        "\x00",
        "٣",
        " ",
        "0.5",
    ]
    start = chance.randint(0, len(text))
    return text[:start] + chance.choice(noise) + text[chance.randint(start, len(text)) :]


def test_damaged_input_gives_sane_amounts_and_never_an_error():
    chance = random.Random(6)
    samples = ["0,1", "0.5", "2000", '{"0":{"0":2,"1":2}}', "GPU-0,NVIDIA,6000,30:;"]
    for _ in range(1500):
        case = json.loads(json.dumps(chance.choice(list(g.DIALECTS.values()))[:2]))
        objects, asking = case
        asking["metadata"]["annotations"].setdefault(
            chance.choice(GPU_ANNOTATION_PREFIXES), chance.choice(samples)
        )
        for each in (*objects, asking):
            texts = (
                each["metadata"].get("annotations", {}),
                each["metadata"].get("labels", {}),
                each.get("data", {}),
            )
            for mapping in texts:
                mapping.update({k: damaged(v, chance) for k, v in mapping.items() if chance.random() < 0.5})
        known = Known(*objects)
        use, demand = known.use(asking), known.demand(asking)
        assert 0 <= known.gpus.unhealthy <= known.gpus.total <= 256
        assert 0 <= use.gpus <= 256 and use.gpus.denominator < 2**63
        assert all(0 <= index < known.gpus.cards and 0 < share <= 1 for index, share in use.shares)
        assert demand is None or 0 < demand.share <= 1
        msgspec.json.decode(msgspec.json.encode(known.gpus.details), type=NodeDetails)
        msgspec.json.decode(msgspec.json.encode(use.details), type=UseDetails)
