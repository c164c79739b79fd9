import pytest

from streams.engine import Engine
from streams.kube.controls import HOLD
from streams.messages.events import Admitted, Held, Released
from tests.support.builders import bound, gang, manifest, members, node, pod, pod_group
from tests.support.controls import annotated, bumps, held, maintained, released
from tests.support.scenario import Scenario, write


def controls(found):
    return [
        (type(each).__name__, each.data.author, each.data.reason)
        for each in found
        if isinstance(each, Held | Released)
    ]


def batch_job():
    return manifest("batch/v1", "Job", "train", "ml", uid="uid-train"), [
        pod("train-0", owner=("Job", "train"))
    ]


def torch_job():
    template = {"spec": {"containers": [{"name": "pytorch"}]}}
    spec = {"pytorchReplicaSpecs": {"Master": {"replicas": 1, "template": template}}}
    labels = {"training.kubeflow.org/job-name": "train"}
    made = manifest("kubeflow.org/v1", "PyTorchJob", "train", "ml", spec=spec)
    return made, [pod("train-0", labels=labels, owner=("PyTorchJob", "train"))]


CARRIERS = {
    "pod": lambda: (pod("train"), []),
    "one member": lambda: (gang("train", 2)[1], gang("train", 2)[:1]),
    "PodGroup": lambda: (pod_group("train", 2), members("train", 2)),
    "Job": batch_job,
    "PyTorchJob": torch_job,
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_hold_lasts_through_a_restart_until_it_is_released(carrier):
    made, pods = CARRIERS[carrier]()
    cluster = Scenario(node("n"), held(made), pods)
    assert (cluster.first.bindings, cluster.first.waiting) == ({}, {"train": "Held"})
    assert cluster.last_wait("train").message == "it is held by alice: wrong data"
    assert cluster.restart().bindings == {}

    assert cluster.apply(released(made, "09:00"), time="09:00").bindings
    cluster.restart()
    assert controls(cluster.events) == [("Held", "alice", "wrong data"), ("Released", "bob", "mended")]


def test_a_note_that_was_left_behind_does_not_sign_a_change_by_hand():
    cluster = Scenario(held(pod("train")))
    for value in None, "wrong data", "other data":
        cluster.apply(annotated(cluster.pod("train"), {HOLD: value}))
    cluster.apply(annotated(cluster.pod("train"), {HOLD: "", "slotstream/hold-note": "{"}))

    assert controls(cluster.events)[1:] == [
        ("Released", "", ""),
        ("Held", "", "wrong data"),
        ("Held", "", "other data"),
        ("Held", "", ""),
    ]


def test_a_held_job_gives_up_its_reservation_evicts_nobody_and_keeps_its_place():
    cluster = Scenario(node("n"), bound(pod("running", 4), "n"), pod("large", 8))
    assert cluster.apply(pod("small", 4), time="08:01").bindings == {}

    assert cluster.start(held(pod("large", 8))).bindings == {"small": "n"}
    assert cluster.apply(held(pod("urgent", 8, priority=9))).victims == set()
    cluster.apply(pod("later", 8), time="08:02")
    cluster.apply(released(pod("large", 8), "08:03"), time="08:03")
    assert cluster.finish("running", "small").bindings == {"large": "n"}


def test_a_held_group_is_not_admitted_so_its_pods_are_not_made():
    cluster = Scenario(node("n"), held(pod_group("train", 2)))
    assert (cluster.first.of(Admitted), cluster.first.waiting) == ([], {"train": "Held"})
    assert cluster.apply(released(pod_group("train", 2), "08:01")).of(Admitted)


def test_a_held_gang_that_runs_may_replace_a_member():
    cluster = Scenario(
        node("n"), held(pod_group("train", 2)), [bound(each, "n") for each in members("train", 2)]
    )
    cluster.delete("train-1")
    assert cluster.apply(members("train", 3)[2]).bindings == {"train-2": "n"}


class Followed(Scenario):
    """A second engine gets every frame, decides nothing, and takes on the owner's rows where they differ."""

    def __init__(self, *manifests):
        self.standby, self.adopted = None, []
        super().__init__(*manifests)

    def frame(self, *frame_events, healthy=None):
        frame = super().frame(*frame_events, healthy=healthy)
        self.standby = self.standby or Engine("test", self.settings, self.mode, "standby")
        self.standby.apply(frame)
        return frame

    def send(self, *frame_events, healthy=None):
        before, outcome = dict(self.table), super().send(*frame_events, healthy=healthy)
        own = dict(before)
        write(own, self.standby.stand_by())
        differing = sorted(
            key for key in own.keys() | self.table.keys() if own.get(key) != self.table.get(key)
        )
        assert [job.run.controls for job in self.standby.state.context.cluster.jobs.values()] == [
            job.run.controls for job in self.cluster.jobs.values()
        ]
        assert self.standby.adopt((key, self.table.get(key)) for key in differing), differing
        self.standby.stand_by()
        return outcome


def test_a_standby_knows_every_control_and_announces_none_again():
    cluster = Followed(node("a"), node("b"), bound(pod("x", 8), "a"), bound(pod("y", 8), "b"))
    cluster.apply(pod("held", 8), pod("old", 8))
    cluster.apply(pod("bumped", 8), time="08:01")
    cluster.apply(held(pod("held", 8)), bumps("ml/bumped", time="08:01"), maintained(node("b")))
    cluster.standby.take_over()
    cluster.engine, cluster.standby = cluster.standby, None
    cluster.__class__ = Scenario

    outcome = cluster.finish("x", "y")
    assert outcome.bindings == {"bumped": "a"}
    assert not {"Held", "Bumped", "NodeMaintenance"} & {
        type(each).__name__ for each in outcome.outputs.events
    }
