"""`top node`, on clusters that were replayed through the engine."""

import csv
import json
import re

import pytest
import yaml

from streams import topnode
from streams.errors import InvalidInputError
from tests.support import gpus as g
from tests.support.builders import stamp, terminating
from tests.support.gpus import GPU, node, pod

GIB = 2**30


@pytest.fixture
def top(cli, warehouse, data_folder):
    """Replays objects, or steps of them, and gives a function that runs `top node`."""

    def replayed(steps, *options):
        g.replay(cli, data_folder, steps if isinstance(steps, dict) else {"10:00": steps}, *options)
        return lambda *arguments: cli("top", "node", "--data", data_folder, *arguments)

    return replayed


def cells(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def infos(show, *arguments):
    document = json.loads(show("-o", "json", *arguments), parse_constant=pytest.fail)
    return {each["name"]: each for nodes in document.values() for each in nodes}


def test_summary_of_arenas_sample(top):
    assert top(g.sample_cluster())().splitlines() == [
        "NAME    IPADDRESS      ROLE    STATUS  GPU(Total)  GPU(Allocated)  GPU(Mode)  GPU(Available)  MODEL       POOL",  # noqa: E501
        "master  192.168.7.182  master  Ready   0           0               none       0               <none>      default",  # noqa: E501
        "plain   N/A            worker  Ready   1           0               exclusive  1               Tesla-V100  batch",  # noqa: E501
        "linked  N/A            <none>  Ready   4           0               topology   4               <none>      default",  # noqa: E501
        "shared  N/A            <none>  Ready   4           2.1             share      1.9             <none>      default",  # noqa: E501
        "-" * 99,
        "Allocated/Total GPUs In Cluster:",
        "2.1/9 (23.3%)",
        "Available/Total GPUs In Cluster:",
        "6.9/9 (76.7%)",
    ]


def test_share_node_in_every_view(top):
    show = top(g.sample_cluster())
    summary = cells(show("-m", "share"))
    assert summary[1][4:7] == ["2.1/4", "32.0/60.0 GiB", "__"]
    assert summary[3:7] == [
        ["Allocated/Total GPUs of nodes which own resource aliyun.com/gpu-mem In Cluster:"],
        ["2.1/4 (52.5%)"],
        ["Allocated/Total GPU Memory of nodes which own resource aliyun.com/gpu-mem In Cluster:"],
        ["32.0/60.0 GiB(53.3%)"],
    ]
    details = cells(show("-d", "shared"))
    assert ["default", "small", "3.0 GiB", "gpu3(3.0GiB)", "Running", "default"] in details
    assert [row[:3] for row in details if row[0] in ("0", "3")] == [
        ["0", "15 GiB", "6 GiB(40.0%)"],
        ["3", "15 GiB", "14 GiB(93.3%)"],
    ]
    info = infos(show)["shared"]
    assert (info["type"], info["totalGPUs"], info["allocatedGPUs"]) == ("GPUShare", 4, 2.1)
    assert (info["totalGPUMemory"], info["allocatedGPUMemory"]) == (60 * GIB, 32 * GIB)
    assert [each["allocatedGPUMemory"] / GIB for each in info["devices"]] == [6, 6, 6, 14]
    large = info["instances"][0]
    assert (large["name"], large["requestGPUMemory"], large["gpuMemoryAllocation"]) == ("large", 5, {"3": 5})


def test_formats_agree(top):
    show = top(g.sample_cluster())
    document = json.loads(show("-o", "json"))
    assert list(document) == ["gpuExclusiveNodes", "gpuShareNodes", "gpuTopologyNodes", "normalNodes"]
    assert document == yaml.safe_load(show("-o", "yaml", "-d"))
    assert show("-o", "wide") == show()
    rows = csv.DictReader(show("-o", "csv").splitlines())
    assert {row["name"]: row["allocatedGPUs"] for row in rows}["shared"] == "2.1"


def test_cores_are_shown_and_halves_round_up(top):
    annotations = {
        g.ALLOCATION: '{"0":{"1":4}}',
        "gpushare.alibabacloud.com/core-percentage": '{"0":{"1":30}}',
    }
    sharing = node("n1", {g.MEMORY: 32, g.COUNT: 2, g.CORES: 200})
    show = top([sharing, pod("p", {g.MEMORY: 4, g.CORES: 30}, annotations)])
    assert cells(show())[1][4:7] == ["0.3/2", "4.0/32.0 GiB", "30/200"]
    assert "aliyun.com/gpu-core.percentage In Cluster:\n30/200 (15.0%)" in show()
    assert infos(show)["n1"]["instances"][0]["gpuCoreAllocation"] == {"1": 30}


def test_topology_node_shows_links_and_devices(top):
    case = g.DIALECTS["topology"]
    config_map = g.topology_map("n1", devices='{"0": "Unhealthy", "1": "Healthy"}')
    show = top([g.topology_node("n1"), case.pod, config_map])
    details = cells(show("-d"))
    assert ["GPU1", "NV2", "N-A", "NV2", "NV2"] in details
    assert ["GPU0", "738.5", "48.25", "48.25", "48.25"] in details
    assert ["GPU0", "idle", "false", "<none>"] in details
    assert ["GPU3", "using", "true", "default/p"] in details
    info = infos(show)["n1"]
    assert (info["instances"][0]["allocation"], info["availableGPUs"]) == (["2", "3"], 1)
    assert info["gpuTopology"]["linkMatrix"][0][:2] == ["N-A", "NV2"]


def test_names_and_modes_select_nodes(top):
    show = top(g.sample_cluster())
    assert list(infos(show, "-m", "none")) == ["master"]
    assert list(infos(show, "-m", "E")) == list(infos(show, "-m", "GPUExclusive")) == ["plain"]
    assert [row[0] for row in cells(show("shared", "master", "unknown"))] == ["NAME", "master", "shared"]
    for arguments, cause in [
        (["unknown"], "no node named unknown"),
        (["-m", "fast"], "not a GPU mode"),
        (["--at", "noon"], "RFC 3339"),
        (["--at", stamp("09:00")], "no node at 2026"),
        (["--at", stamp("11:00"), "-r"], "--refresh"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            show(*arguments)


def test_any_past_moment(top):
    training = pod("train", {GPU: 4}, since="10:30")
    pulling = training | {"status": {"phase": "Pending", "conditions": training["status"]["conditions"]}}
    training["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = stamp("10:40")
    show = top(
        {
            "10:00": [node("n1", {GPU: 8}), node("n2", {GPU: 2})],
            "10:30": [pulling],
            "10:40": [training],
            "11:00": [terminating(training, "11:10"), ("DELETED", node("n2", {GPU: 2}))],
            "11:10": [("DELETED", terminating(training, "11:10"))],
        }
    )

    def seen(*arguments):
        found = infos(show, *arguments)
        return len(found), found["n1"]["availableGPUs"], [each["status"] for each in found["n1"]["instances"]]

    assert seen("--at", stamp("10:29")) == (2, 8, [])
    assert seen("--at", stamp("10:30")) == (2, 4, ["Pending"])
    assert seen("--at", stamp("10:59")) == (2, 4, ["Running"])
    assert seen("--at", stamp("11:05")) == (1, 4, ["Terminating"])
    assert seen("--at", stamp("11:10")) == seen() == (1, 8, [])


def test_available_gpus_are_free_healthy_and_schedulable(top):
    cordoned = node("cordoned", {GPU: 8}) | {"spec": {"unschedulable": True}}
    down = node("down", {GPU: 8})
    down["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    show = top(
        [
            cordoned,
            down,
            node("failing", {GPU: 8}, allocatable={GPU: 6}),
            node("overfull", {GPU: 8}, allocatable={GPU: 6}),
            g.mig_node("stranded", {"nvidia.com/mig-3g.20gb": 2}),
            node("reserved", {GPU: 3}),
            pod("a", {GPU: 2}, on="failing"),
            pod("b", {GPU: 8}, on="overfull"),
            pod("c", {"nvidia.com/mig-3g.20gb": 2}, on="stranded"),
            g.reservation_pod("used", on="reserved"),
            g.reservation_pod("unused", on="reserved"),
            pod("d", {}, {"gpu-fraction": "0.25"}, on="reserved", labels={"runai-gpu-group": "used"}),
        ]
    )
    found = infos(show)
    assert {name: each["availableGPUs"] for name, each in found.items()} == {
        "cordoned": 0,
        "down": 0,
        "failing": 4,
        "overfull": 0,
        "reserved": 1.75,
        "stranded": 0,
    }
    assert (found["cordoned"]["status"], found["down"]["status"]) == ("Ready,SchedulingDisabled", "NotReady")
    assert found["reserved"]["allocatedGPUs"] == 0.25
    summary = cells(show())
    assert (summary[0][-1], summary[-1]) == ("UNHEALTHY", ["4/36 (11.1%)"])


def test_totals_of_zero_divide_nothing(top):
    """https://github.com/kubeflow/arena/pull/397"""
    show = top([node("a", {}), node("b", {})])
    assert [row[4:6] for row in cells(show())[1:]] == [["0", "0"], ["0", "0"]]
    failed = [node("c", {GPU: 8}, allocatable={GPU: 0}), g.share_node("d", allocatable={g.MEMORY: 0})]
    show = top({"11:00": [*failed, node("e", {g.MEMORY: 60})]})
    found = infos(show)
    assert [(found[name]["totalGPUs"], found[name]["unhealthyGPUs"]) for name in "cde"] == [
        (8, 8),
        (4, 4),
        (0, 0),
    ]
    assert "0/0 (0.0%)" in show("e")
    assert "0/12 (0.0%)" in show("-d")


def test_mig_slices_are_counted_once_and_apart_from_whole_gpus(top):
    """https://github.com/kai-scheduler/KAI-Scheduler/pull/422"""
    slices = "nvidia.com/mig-1g.5gb"
    show = top([node("n1", {GPU: 1, slices: 7}), pod("p", {slices: 2}, schedulerName="default-scheduler")])
    assert cells(show())[1][4:7] == ["2", "0.29", "1.71"]
    details = cells(show("-d"))
    assert [GPU, "0/1", "1"] in details
    assert [slices, "2/7", "0.143"] in details


def test_malformed_input_is_a_warning_and_the_rest_is_shown(top):
    show = top(
        [
            g.share_node("n1"),
            pod("bad", {g.MEMORY: 3}, {g.ALLOCATION: '{"0": \x1b[2J'}, labels={"slotstream/user": "\x1b[2J"}),
            pod("good", {g.MEMORY: 3}, {g.INDEX: "0"}),
            g.topology_node("n2"),
            g.topology_map("n2", linkType="[[", bandwidth="[[1, 2], [3]]"),
        ]
    )
    found = infos(show)
    assert found["n1"]["allocatedGPUs"] == 0.4
    assert [bool(each["warnings"]) for each in found["n1"]["instances"]] == [True, False]
    assert found["n2"]["warnings"][0].startswith("ConfigMap key linkType")
    details = show("-d")
    assert f"pod default/bad: {g.ALLOCATION}" in details
    assert "\x1b" not in details
    assert ["GPU1", "3", "N/A"] in cells(details)


def test_holders_without_a_recorded_card_are_laid_out_and_marked(top):
    halves = [pod(name, {}, {"gpu-fraction": "0.5"}) for name in ("half-a", "half-b")]
    show = top(
        [
            node("n1", {GPU: 4}),
            pod("known", {GPU: 1}, {"slotstream/devices": "0"}),
            pod("two", {GPU: 2}),
            *halves,
        ]
    )
    holders = [
        [(each["name"], each["exact"]) for each in card["holders"]] for card in infos(show)["n1"]["devices"]
    ]
    assert holders == [
        [("known", True)],
        [("two", False)],
        [("two", False)],
        [("half-a", False), ("half-b", False)],
    ]


def test_clusters_are_told_apart(top):
    top([node("n1", {GPU: 8}), pod("p", {GPU: 1})], "--cluster", "east")
    show = top([node("n1", {GPU: 4})], "--cluster", "west")
    assert [(row[5], row[-1]) for row in cells(show())[1:3]] == [("1", "east"), ("0", "west")]
    assert "0/4 (0.0%)" in show("--cluster", "west")


def test_refresh_shows_what_changed(top, warehouse, monkeypatch):
    show = top([node("n1", {GPU: 8})])
    changes = [{"10:01": [pod("p", {GPU: 2})]}]

    def pause(_):
        if not changes:
            raise SystemExit(0)
        top(changes.pop())

    monkeypatch.setattr("streams.cli.commands.top.node.sleep", pause)
    assert re.findall(r"Allocated GPUs: (\d)", show("-r", "-d", "n1")) == ["0", "2"]


def test_library(top, warehouse):
    top(g.sample_cluster())
    nodes = topnode.build_nodes(warehouse)
    tests = (topnode.is_gpu_exclusive_node, topnode.is_gpu_topology_node, topnode.is_gpu_share_node)
    assert [[each.name for each in nodes if test(each)] for test in tests] == [
        ["plain"],
        ["linked"],
        ["shared"],
    ]
    master = nodes[0]
    assert (master.type, master.role, master.ip, master.status) == (
        "Normal",
        "master",
        "192.168.7.182",
        "Ready",
    )
    assert [each.pod for each in master.pods] == ["dns"]
    assert all(each.all_devices_are_healthy() for each in nodes)
    assert topnode.supported_node_processors()[-1].node_class is topnode.Node
    assert nodes[-1].wide_format() in topnode.display_node_details(nodes)
    assert topnode.list_node_details(nodes)["normalNodes"] == [master.to_node_info()]
