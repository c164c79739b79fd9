"""When a pod stopped paying and how it ended. tests/kubelet holds the same rules to a real kubelet."""

import pytest

from streams.messages import events, frames
from streams.messages.records import Gap
from tests.support.builders import at, bound, finished, gang, manifest, node, pod, stamp, terminating
from tests.support.scenario import Scenario

WEEKEND = 48 * 3600


def observed(*manifests, start="09:00"):
    return Scenario(*manifests, mode="observe", start=start)


def running(name="p", gpus=8, **spec):
    return with_status(
        bound(pod(name, gpus, **spec), "n", "09:00"), state={"running": {"startedAt": stamp("09:00")}}
    )


def with_status(made, phase="Running", *, state=None, last=None, conditions=(), **fields):
    containers = [{"name": "main", "state": state, "lastState": last or {}}] if state else []
    status = {"phase": phase, "conditions": [*made["status"]["conditions"], *conditions], **fields}
    return {**made, "status": {**status, "containerStatuses": containers}}


def exited(when, code):
    return {"terminated": {"startedAt": stamp("09:00"), "finishedAt": stamp(when), "exitCode": code}}


def condition(name, status, when, reason=""):
    return {"type": name, "status": status, "reason": reason, "lastTransitionTime": stamp(when)}


def deleting(made, when, grace=30):
    return terminating(made, at(when) + grace * 1000, grace)


def unreachable(since):
    made = node("n")
    made["status"]["conditions"] = [condition("Ready", "Unknown", since)]
    return made


def ending(cluster):
    (record,) = cluster.allocations()
    return stamp(record.end)[11:19], record.outcome, record.estimated


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("policy", [{}, {"restartPolicy": "Always"}, {"restartPolicy": "OnFailure"}], ids=str)
def test_an_old_crash_is_not_the_end_of_a_pod_that_awaited_a_restart(policy, restart):
    stuck = with_status(running(**policy), state={"waiting": {}}, last=exited("09:10", 137))
    cluster = observed(node("n"), running(**policy))
    cluster.apply(stuck, time="09:11")
    cluster.apply(deleting(stuck, "19:00"), time="19:00")
    if restart:
        cluster.restart()
    last = with_status(deleting(stuck, "19:00"), "Failed", state=exited("09:10", 137))
    cluster.apply(last)
    cluster.delete(deleting(last, "19:00", grace=0))

    assert (cluster.gpu_hours(), ending(cluster)) == (80, ("19:00:00", "deleted", False))


@pytest.mark.parametrize(("reason", "outcome"), [("", "deleted"), ("Evicted", "failed")])
def test_the_sandbox_dates_the_end_of_a_stuck_pod_that_is_first_seen_afterwards(reason, outcome):
    stopped = [condition("PodReadyToStartContainers", "False", "19:00")]
    made = with_status(
        running(restartPolicy="Always"), "Failed", state=exited("09:10", 1), conditions=stopped
    )
    made["status"]["reason"] = reason
    cluster = observed(node("n"), deleting(made, "22:00", grace=0), start="23:00")

    assert ending(cluster) == ("19:00:00", outcome, False)


@pytest.mark.parametrize(("phase", "code"), [("Failed", 143), ("Failed", 1), ("Succeeded", 0)])
def test_a_deleted_pod_neither_fails_nor_succeeds(phase, code):
    leaving = deleting(running(restartPolicy="Never"), "10:00")
    cluster = observed(node("n"), running(restartPolicy="Never"))
    cluster.apply(leaving, time="10:00")
    done = cluster.apply(with_status(leaving, phase, state=exited("10:00:07", code)), time="10:00:08")

    assert ending(cluster) == ("10:00:07", "deleted", False)
    assert [each.data.outcome for each in done.of(events.Finished)] == ["deleted"]


def test_a_pod_that_finished_before_its_deletion_keeps_its_own_end():
    leaving = deleting(running(restartPolicy="Never"), "10:00")
    cluster = observed(node("n"), running(restartPolicy="Never"))
    cluster.apply(leaving, time="10:00")
    cluster.apply(with_status(leaving, "Succeeded", state=exited("09:59:40", 0)), time="10:00:08")

    assert ending(cluster) == ("09:59:40", "succeeded", False)


def test_members_that_exit_with_zero_when_stopped_do_not_count_towards_the_next_run():
    cluster = Scenario(node("n"), start="09:00")
    cluster.start(gang("g", 4, 2, owner=("Job", "g")))
    leaving = [deleting(cluster.pod(f"g-{index}"), "10:00") for index in range(4)]
    cluster.apply(leaving, time="10:00")
    cluster.apply([finished(each, "10:00") for each in leaving[:2]])
    cluster.apply([finished(each, "10:00", "Failed") for each in leaving[2:]])
    again = gang("g", 4, 2, owner=("Job", "g"))
    for each in again:
        each["metadata"] |= {key: f"again-{each['metadata'][key]}" for key in ("name", "uid")}

    assert cluster.apply(bound(pod("other", 4), "n"), again, time="10:01").bindings == {}


def test_a_deletion_heard_of_after_an_outage_is_dated_by_the_api_server():
    cluster = observed(node("n"), running())
    cluster.advance("10:00")
    cluster.new_connector()
    cluster.now = at("12:00")
    cluster.send(healthy=at("10:00"))
    cluster.send(cluster.event(frames.Delete, deleting(running(), "11:00", grace=0)), healthy=at("10:00"))
    cluster.send(frames.Synced())

    assert ending(cluster) == ("11:00:00", "deleted", True)
    assert [(each.start, each.end) for each in cluster.records if isinstance(each, Gap)] == [
        (at("10:00"), at("12:00"))
    ]


def test_a_late_deadline_without_a_grace_period_is_no_proof_of_use():
    leaving = terminating(running(), "11:00")
    cluster = observed(node("n"), running())
    cluster.advance("10:00")
    cluster.new_connector()
    cluster.now = at("12:00")
    cluster.send(cluster.event(frames.Delete, leaving), healthy=at("10:00"))

    assert ending(cluster) == ("10:00:00", "deleted", True)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("lost", "end"), [("10:00", "10:05:30"), ("11:00", "11:00:00")])
def test_a_deleted_pod_on_an_unreachable_node_stops_paying(lost, end, restart):
    cluster = observed(node("n"), running())
    for time, change in sorted([(lost, unreachable(lost)), ("10:05", deleting(running(), "10:05"))]):
        cluster.apply(change, time=time)
    if restart:
        cluster.restart()
    cluster.advance(WEEKEND)
    assert ending(cluster) == (end, "deleted", True)

    rebooted = with_status(deleting(running(), "10:05"), "Failed", state=exited(cluster.now, 255))
    cluster.apply(node("n"), rebooted)
    assert ending(cluster) == (end, "deleted", True)


def test_a_node_that_comes_back_before_the_deadline_goes_on_charging():
    cluster = observed(unreachable("09:00"), deleting(running(), "09:00", grace=600))
    cluster.apply(node("n"), time="09:05")
    cluster.advance("10:00")

    assert cluster.gpu_hours() == 8


def test_a_pod_first_seen_after_its_eviction_pays_for_what_its_conditions_prove():
    conditions = [
        condition("DisruptionTarget", "True", "15:00", "TerminationByKubelet"),
        condition("Ready", "False", "15:00"),
    ]
    unknown = {"terminated": {"exitCode": 137, "startedAt": None, "finishedAt": None}}
    for shown in (conditions, conditions[:1], conditions[1:]):
        evicted = with_status(running(gpus=4), "Failed", state=unknown, conditions=shown, reason="Evicted")
        cluster = observed(node("n"), evicted, start="18:00")

        assert (cluster.gpu_hours(), ending(cluster)) == (24, ("15:00:00", "failed", True))


@pytest.mark.parametrize(("phase", "hours"), [("Pending", 0), ("Running", 8)])
def test_a_refused_pod_pays_only_if_a_kubelet_had_accepted_it_before(phase, hours):
    made = bound(pod("p", 8), "n", "09:00", phase)
    cluster = observed(node("n"), made)
    refused = with_status(made, "Failed", reason="UnexpectedAdmissionError", startTime=stamp("09:00"))
    cluster.apply(refused, time="10:00")

    assert (cluster.gpu_hours(), ending(cluster)[1]) == (hours, "failed")


def test_a_refused_pod_pays_nothing_for_the_conditions_that_a_restarted_kubelet_gives_it():
    rewritten = [condition(name, "False", "15:00") for name in ("Ready", "PodReadyToStartContainers")]
    refused = with_status(running(), "Failed", conditions=rewritten, reason="OutOfcpu")

    assert observed(node("n"), refused, start="18:00").gpu_hours() == 0


def test_a_node_whose_clock_is_ahead_cannot_bill_the_future():
    cluster = observed(node("n"), running())
    cluster.apply(finished(running(), "10:10"), time="10:00")
    cluster.delete(deleting(finished(running(), "10:10"), "11:00", grace=0), time="11:00")

    assert cluster.gpu_hours() == 8


def test_an_end_is_not_cut_to_a_stream_time_that_is_a_little_slow():
    cluster = observed(node("n"), running())
    cluster.now = at("10:00") - 400
    cluster.apply(finished(running(), "10:00"))

    assert [each.end for each in cluster.allocations()] == [at("10:00")]


@pytest.mark.parametrize(
    ("finished_at", "watched", "estimated"),
    [("09:50", True, False), ("09:50", False, True), ("10:00", True, False)],
    ids=["watched", "first seen ended", "set right meanwhile"],
)
def test_a_node_whose_clock_is_behind_does_not_shorten_a_bill(finished_at, watched, estimated):
    started = with_status(running(), startTime=stamp("08:50"))
    done = finished(started, finished_at)
    cluster = observed(node("n"), started) if watched else observed(node("n"), done, start="12:00")
    cluster.apply(done, time="10:00" if watched else "12:00")
    cluster.restart()
    cluster.delete(deleting(done, "13:00", grace=0), time="13:00")

    assert ending(cluster) == ("10:00:00", "succeeded", estimated)


def test_an_exit_dated_before_the_binding_is_not_believed():
    cluster = observed(node("n"), running())
    cluster.apply(finished(running(), "08:30"), time="10:00")
    cluster.restart()
    cluster.delete(deleting(finished(running(), "08:30"), "11:00", grace=0), time="11:00")

    assert ending(cluster) == ("10:00:00", "succeeded", False)


def test_a_stream_that_ran_ahead_is_set_back_by_the_next_connector():
    cluster = observed(node("n"), running(), start="10:10")
    cluster.restart()
    cluster.new_connector()
    cluster.now = at("10:00")
    cluster.send(frames.Synced())
    cluster.delete("p", time="10:01")

    assert ending(cluster) == ("10:01:00", "deleted", False)


def pytorch_job(*conditions):
    template = {"spec": {"containers": [{"name": "pytorch"}]}}
    spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}}
    status = {"conditions": [{"type": each, "status": "True"} for each in conditions]}
    return manifest("kubeflow.org/v1", "PyTorchJob", "train", "ml", spec=spec, status=status)


@pytest.mark.parametrize("verdict_is_late", [False, True])
@pytest.mark.parametrize(("verdict", "second_pod"), [("Succeeded", "Failed"), ("Failed", "Succeeded")])
def test_a_jobs_own_verdict_outranks_the_count_of_its_pods(verdict, second_pod, verdict_is_late):
    labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": "worker"}
    pods = [running(name, 1, labels=labels, owner=("PyTorchJob", "train")) for name in "ab"]
    cluster = observed(node("n"), pytorch_job("Running"), pods)
    steps = [pytorch_job(verdict), [finished(pods[0], "10:00"), finished(pods[1], "10:00", second_pod)]]
    for step in reversed(steps) if verdict_is_late else steps:
        cluster.apply(step, time="10:00")
        cluster.restart()

    outcomes = [each.data.outcome for each in cluster.events if isinstance(each, events.Finished)]
    assert (outcomes[-1], len(outcomes)) == (verdict.lower(), 1 + verdict_is_late)


def test_a_job_that_got_over_a_failed_pod_and_was_then_deleted_has_not_failed():
    labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": "worker"}
    pods = [running(name, 1, labels=labels, owner=("PyTorchJob", "train")) for name in "abc"]
    cluster = observed(node("n"), pytorch_job("Running"), pods[:2])
    cluster.apply(finished(pods[1], "09:30", "Failed"), pods[2], time="09:30")
    cluster.delete(pytorch_job("Running"), time="10:00")

    assert [each.data.outcome for each in cluster.delete(pods).of(events.Finished)] == ["deleted"]
