"""Simulations of histories that were recorded from watch events."""

import json

import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.simulator.fleets import read_fleet
from streams.simulator.history import recorded_workload
from streams.simulator.pods import PodMaker
from streams.timestamps import DAY, HOUR, LATEST, MINUTE, format_time
from streams.warehouse import open_warehouse
from tests.support import recordings
from tests.support.recordings import MONDAY, line
from tests.support.rows import pick
from tools.stack.manifests import VOLCANO, manifest, node

H100 = {"pool": "fast", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
TAINT = {"key": "reserved", "effect": "NoSchedule"}


def fast_pod(name, created, start=None, end=None, gpus=8, queue="lab"):
    """Times are in hours. It may run only on the node `fast`."""
    bound = MONDAY + round((start or 0) * HOUR)
    pod = recordings.pod(
        name, "ml", gpus, bound, end and MONDAY + end * HOUR, None if start is None else "fast"
    )
    pod["metadata"]["creationTimestamp"] = format_time(MONDAY + round(created * HOUR))
    pod["metadata"]["annotations"] = {"slotstream/queue": queue}
    pod["spec"] |= {
        "nodeSelector": {"pool": "fast"},
        "tolerations": [{"key": "reserved", "operator": "Exists"}],
    }
    return pod


def ran(name, created, start, end, **options):
    return [
        line("ADDED", fast_pod(name, created, **options), MONDAY + round(created * HOUR)),
        line("MODIFIED", fast_pod(name, created, start, **options), MONDAY + start * HOUR),
        line("DELETED", fast_pod(name, created, start, end, **options), MONDAY + end * HOUR),
    ]


@pytest.fixture
def record(cli, tmp_path):
    """Stores the events after those of two nodes, and returns the options that simulate them."""

    def store(*events):
        fast = node("fast", labels=H100) | {"spec": {"taints": [TAINT]}}
        lines = [line("ADDED", each, MONDAY) for each in (fast, node("slow"))]
        lines += sorted(events, key=lambda each: each["time"])
        cli("replay", "-", "--data", tmp_path / "data", stdin=recordings.jsonl(lines))
        return "history", "--data", tmp_path / "data", "--nodes", "history"

    return store


def test_selectors_hold_and_new_nodes_are_like_the_recorded_ones(record, simulate):
    history = record(*ran("first", 0, 0, 2), *ran("second", 1, 2, 3))

    results, _ = simulate(
        *history, "--nodes", "history+1x8:H100", "--nodes", "history+1x8:B200", "--nodes", "2x8"
    )

    assert pick(results, "gpus", "meanWaitHours", "recordedMeanWaitHours") == [
        (16, 0.5, 0.5),
        (24, 0, 0.5),
        (24, 0.5, 0.5),
        (16, 0, 0.5),
    ]


def test_a_pod_that_never_started_waits_as_long_and_runs_if_there_is_room(record, simulate):
    waiting = fast_pod("impatient", 1)
    gave_up = (line("ADDED", waiting, MONDAY + HOUR), line("DELETED", waiting, MONDAY + 3 * HOUR))

    results, _ = simulate(*record(*ran("first", 0, 0, 4), *gave_up), "--nodes", "history+1x8:H100")

    assert pick(results, "comparedJobs", "abandonedJobs", "meanWaitHours", "gpuHours") == [
        (2, 1, 1, 32),
        (2, 0, 0, 64),
    ]


def test_recorded_queues_hold_unless_a_policy_defines_them(record, simulate, tmp_path):
    queue = manifest(VOLCANO, "Queue", "lab", spec={"weight": 1, "capability": {"nvidia.com/gpu": "4"}})
    history = record(
        line("ADDED", queue, MONDAY), *ran("first", 0, 0, 2, gpus=4), *ran("second", 1, 2, 3, gpus=4)
    )
    (tmp_path / "quota.yaml").write_text("scheduling: {queues: [{name: lab, capability: {gpus: 8}}]}")

    results, _ = simulate(*history, "--policy", "default", "--policy", tmp_path / "quota.yaml")

    assert pick(results, "meanWaitHours") == [(0.5,), (0,)]


def test_a_pods_limit_and_its_terms_of_eviction_come_back(record, tmp_path):
    marks = {
        "slotstream/time-limit": "10800s",
        "slotstream/movable": "true",
        "volcano.sh/preemptable": "false",
    }
    events = ran("first", 0, 0, 2)
    for each in events:
        each["object"]["metadata"]["annotations"] |= marks
    record(*events)
    with open_warehouse(tmp_path / "data", None, Settings()) as warehouse:
        (job,) = recorded_workload(warehouse, None, 0, LATEST).jobs

    (pod,) = PodMaker(read_fleet("1x8"), Settings()).make(job, "again")

    assert marks.items() <= pod.metadata.annotations.items()


def test_what_was_running_as_the_range_began_takes_room_and_is_not_counted(record, simulate):
    history = record(*ran("long", 0, 0, 27), *ran("next", 25, 27, 28))

    results, _ = simulate(*history, "--from", format_time(MONDAY + DAY)[:10])

    assert pick(results, "jobs", "gpuHours", "meanWaitHours") == [(1, 8, 2)]


def test_an_evicted_pod_and_its_replacement_are_one_job(record, simulate):
    evicted = fast_pod("train", 0, 0)
    evicted["metadata"]["deletionTimestamp"] = format_time(MONDAY + 100 * MINUTE)
    evicted["status"]["conditions"] += [
        {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    ]
    again = ran("train", 100 / 60, 2, 5)
    for each in again:
        each["object"]["metadata"]["uid"] = "again"
    history = record(
        line("ADDED", fast_pod("train", 0, 0), MONDAY),
        line("DELETED", evicted, MONDAY + 100 * MINUTE),
        *again,
    )

    kept, lost = (simulate(*history, *more)[0] for more in ((), ("--checkpoint-every", "1h")))

    assert pick(kept + lost, "jobs", "gpuHours") == [(1, pytest.approx(8 * (3 + 100 / 60))), (1, 8 * 4)]


def test_history_comes_back_with_its_gangs_and_hours(cli, simulate, tmp_path):
    start = recordings.MONDAY
    lines = [recordings.line("ADDED", node(f"n{index}"), start) for index in range(2)]
    for index in range(2):
        member = recordings.pod(f"train-{index}", gpus=4, end=start + 2 * HOUR, node=f"n{index}")
        member["metadata"]["annotations"] = {"slotstream/gang": "train", "slotstream/gang-size": "2"}
        lines.append(recordings.line("ADDED", member, start + 2 * HOUR))
    lines.append(recordings.line("ADDED", recordings.pod("open", start=start + HOUR), start + 4 * HOUR))
    data = ("--data", tmp_path / "data")
    cli("replay", "-", *data, stdin=recordings.jsonl(lines))

    results, _ = simulate("history", *data, "--nodes", "history", "--nodes", "1x8", "--no-eviction")

    used = sum(row["gpuHours"] for row in json.loads(cli("usage", *data, "-o", "json")))
    assert [(each["gpus"], each["jobs"], each["gpuHours"], each["meanWaitHours"]) for each in results] == [
        (16, 2, used, 0),
        (8, 2, used, 0.5),
    ]
    with pytest.raises(InvalidInputError, match="no pod with GPUs is recorded"):
        simulate("history", *data, "--nodes", "1x8", "--from", "2026-04")
