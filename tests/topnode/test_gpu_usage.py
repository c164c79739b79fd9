"""Each GPU dialect, from the pod to `usage`."""

import csv
import json

import msgspec
import pytest
from click.testing import CliRunner

from streams.cli import slotstream
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, Put
from streams.replay.embedded import EmbeddedReplay
from streams.replay.frames import Step
from streams.settings import Settings
from streams.timestamps import SECOND
from tests.support import builders
from tests.support import gpus as g
from tests.support.gpus import GPU, finished, node, pod


@pytest.fixture
def hours(cli, warehouse, data_folder):
    """Replays steps, and gives the GPU-hours of each job."""

    def billed(steps):
        g.replay(cli, data_folder, steps)
        rows = json.loads(cli("usage", "--by", "job", "-o", "json", "--data", data_folder))
        return {row["key"].rpartition("/")[2]: row["gpuHours"] for row in rows if row["gpuHours"]}

    return lambda steps: pytest.approx(billed(steps))


@pytest.mark.parametrize("case", g.DIALECTS.values(), ids=g.DIALECTS)
def test_dialect_is_billed_and_shown_in_physical_gpus(hours, cli, data_folder, case):
    """The pod comes first, so its amount has to be corrected when the rest arrives."""
    steps = {"10:00": [case.pod], "10:01": case.objects, "12:00": [finished(case.pod, "12:00")]}
    assert hours(steps) == {"p": 2 * case.gpus}
    shown = cli("top", "node", "-o", "csv", "--at", builders.stamp("11:00"), "--data", data_folder)
    (row,) = csv.DictReader(shown.splitlines())
    assert float(row["totalGPUs"]) == case.total
    assert float(row["allocatedGPUs"]) == pytest.approx(float(case.gpus), abs=0.05)


def test_a_time_slice_is_not_charged_as_a_whole_gpu(hours):
    """https://github.com/opencost/opencost/pull/892"""
    pods = [pod(name, {GPU: 1}) for name in "abcd"]
    steps = {"10:00": [g.sliced_node("n1", 1, 4), *pods], "12:00": [finished(p, "12:00") for p in pods]}
    assert hours(steps) == dict.fromkeys("abcd", 0.5)


@pytest.mark.parametrize("name", ["time-slicing", "mig single", "gpushare", "hami", "dra"])
def test_bill_survives_the_loss_of_what_told_its_size(hours, name):
    case = g.DIALECTS[name]
    steps = {
        "10:00": [*case.objects, case.pod],
        "11:00": [("DELETED", each) for each in case.objects],
        "12:00": [finished(case.pod, "12:00")],
    }
    assert hours(steps) == {"p": 2 * case.gpus}


def test_bill_is_steady_while_feature_discovery_restarts(hours):
    labelled, bare, holder = g.sliced_node("n1", 1, 4), node("n1", {GPU: 4}), pod("p", {GPU: 1})
    steps = {"10:00": [labelled, holder], "11:00": [bare], "11:30": [labelled], "12:00": []}
    assert hours(steps) == {"p": 0.5}


def test_late_labels_correct_the_stored_bill_and_capacity_of_a_deleted_pod(hours, cli, data_folder):
    holder = pod("p", {GPU: 1})
    steps = {
        "10:00": [node("n1", {GPU: 4}), holder],
        "11:00": [("DELETED", finished(holder, "11:00"))],
        "11:30": [g.sliced_node("n1", 1, 4)],
        "12:00": [],
    }
    assert hours(steps) == {"p": 0.25}
    (row,) = json.loads(cli("usage", "--capacity", "-o", "json", "--data", data_folder))
    assert (row["capacityGpuHours"], row["allocatedGpuHours"]) == (2, 0.25)


def test_disagreement_is_noted_beside_the_reports_that_it_concerns(cli, warehouse, data_folder):
    doubtful = node("n1", {GPU: 4}, {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "1"})
    g.replay(cli, data_folder, {"10:00": [doubtful, pod("p", {GPU: 1})], "12:00": []})
    notes = [
        CliRunner().invoke(slotstream, ["usage", "--data", str(data_folder), *options]).stderr
        for options in ([], ["--filter", "node=n2"])
    ]
    assert ["nvidia.com/gpu.replicas is 1" in each for each in notes] == [True, False]


def test_shared_claim_is_divided_while_both_hold_it(hours):
    first, second = g.claiming_pod("a", "c"), g.claiming_pod("b", "c", since="11:00")
    steps = {
        "10:00": [node("n1", {}), g.resource_slice("n1"), g.claim("c", ["gpu-0"], ["a"]), first],
        "11:00": [g.claim("c", ["gpu-0"], ["a", "b"]), second],
        "12:00": [finished(first, "12:00"), g.claim("c", ["gpu-0"], ["b"])],
        "14:00": [],
    }
    assert hours(steps) == {"a": 1.5, "b": 2.5}


def test_openb_trace_with_its_fractions(shared_data, cli, warehouse, data_folder):
    """The sum that the trace's own columns give."""
    pruner, origin = Pruner(Settings()), builders.at("00:00")

    def event(shape, manifest):
        return shape(manifest["kind"], msgspec.Raw(pruner.prune(KINDS[manifest["kind"]], manifest)))

    timeline = {origin: [event(Put, builders.node("n1", 128, pods=1000))]}
    with (shared_data / "traces/openb/openb_pod_list_default.csv").open() as file:
        for row in filter(lambda row: row["scheduled_time"], csv.DictReader(file)):
            start, end = (origin + int(row[key]) * SECOND for key in ("scheduled_time", "deletion_time"))
            milli = int(row["gpu_milli"])
            fraction = {"gpu-fraction": str(milli / 1000)} if 0 < milli < 1000 else {}
            made = builders.pod(row["name"], 0 if fraction else int(row["num_gpu"]), annotations=fraction)
            running = builders.bound(made, "n1", start)
            timeline.setdefault(start, []).append(event(Put, running))
            timeline.setdefault(end, []).append(event(Delete, running))
    with EmbeddedReplay("openb", Settings(), warehouse) as replay:
        replay.play(Step(time, timeline[time]) for time in sorted(timeline))
    (total,) = json.loads(cli("usage", "--by", "total", "-o", "json", "--data", data_folder))
    assert round(total["gpuHours"], 3) == 51_470.674
