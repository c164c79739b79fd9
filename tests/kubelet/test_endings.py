"""Bills under a real kubelet, and the simulated kubelets beside it."""

import json
from types import SimpleNamespace

import pytest

from streams.timestamps import parse_time
from tests.kubelet.endings import ENDINGS
from tests.support.recordings import jsonl, line

TOLERANCE_MS = 2000
SIMULATED = [name for name, ending in ENDINGS.items() if ending.simulated is not None]


@pytest.fixture(scope="module")
def run(run_confined):
    folder = run_confined("tests.kubelet.experiment")
    return SimpleNamespace(
        rows={row["pod"]: row for row in json.loads((folder / "rows.json").read_text())},
        **json.loads((folder / "evidence.json").read_text()),
    )


def check_times(run, name, row):
    if name == "refusal":
        assert f"real-{name}" not in run.held and row["end_ms"] == row["start_ms"]
        return
    first, last = run.held[f"real-{name}"]
    if not ENDINGS[name].idle and name != "forced-deletion":
        # The kubelet takes a second or two more to clear a pod away, which its owner does not pay for.
        last = run.ran[f"real-{name}"]
    if name == "dead-node":
        # No kubelet is left to ask.
        last = parse_time(run.latest["real-dead-node"]["object"]["metadata"]["deletionTimestamp"])
    errors = {"start": row["start_ms"] - first, "end": row["end_ms"] - last}
    assert max(map(abs, errors.values())) <= TOLERANCE_MS, errors


@pytest.mark.parametrize("name", ENDINGS)
def test_each_ending_is_billed_for_the_time_that_the_pod_held_its_devices(run, name):
    row = run.rows[f"real-{name}"]
    check_times(run, name, row)
    assert row["outcome"] == ENDINGS[name].outcome
    assert (row["gpus"], row["estimated"]) == (ENDINGS[name].gpus, name == "dead-node")


def test_a_pods_last_state_alone_gives_the_same_bill(run, cli, tmp_path):
    """As for a connector that starts an hour later. Two of the pods never get a final status."""
    names = [name for name in ENDINGS if name not in ("dead-node", "forced-deletion")]
    last = [run.latest[f"real-{name}"] for name in names]
    later = max(event["time"] for event in last) + 3_600_000
    recording = jsonl([line(event["type"], event["object"], later) for event in last])
    cli("replay", "-", "--data", tmp_path, stdin=recording)
    rows = json.loads(cli("sql", "--data", tmp_path, "-o", "json", "SELECT * FROM allocations"))
    for name in names:
        row = next(row for row in rows if row["pod"] == f"real-{name}")
        check_times(run, name, row)
        # Once the kubelet has removed it, that pod looks like one that succeeded and was cleared away.
        assert row["outcome"] == ENDINGS[name].outcome or name == "clean-exit-on-deletion"


@pytest.mark.parametrize("name", SIMULATED)
def test_a_simulated_kubelet_ends_a_pod_as_the_real_one_does(run, name):
    real, simulated = (story(run, f"{node}-{name}") for node in ("real", "simulated"))
    assert simulated == real
    assert run.rows[f"simulated-{name}"]["outcome"] == ENDINGS[name].outcome


def story(run, name):
    """The phases that a pod went through and its last status, without the times themselves."""
    events = [
        event
        for event in run.events
        if event["object"]["metadata"]["name"] == name and event["time"] < run.restarted
    ]
    status = events[-1]["object"]["status"]
    return {
        "phases": list(dict.fromkeys(event["object"]["status"]["phase"] for event in events)),
        "removed": events[-1]["type"] == "DELETED",
        "reason": status.get("reason"),
        "conditions": {
            each["type"]: each["status"]
            for each in status.get("conditions", [])
            if each["type"] in ("Ready", "PodReadyToStartContainers", "DisruptionTarget")
        },
        "containers": {
            each["name"]: (kind, state.get("exitCode"), bool(state.get("finishedAt")))
            for each in status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
            # Which of the two holds a crash-looping container's last exit depends on the moment.
            for kind, state in (each["lastState"] or each["state"]).items()
        },
    }
