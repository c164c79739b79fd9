import random
from copy import deepcopy

import pytest

from streams.errors import InvalidInputError
from streams.training import (
    KFSpec,
    ReplicaSpec,
    copy_mpi_job_fields,
    copy_pytorch_job_fields,
    copy_tf_job_fields,
    generate_pytorch_job,
)
from streams.training.manifests.reconcile import OWNED_FIELDS
from tests.support.training import GPU, job, replica_specs, template

EVERY_KIND = pytest.mark.parametrize(
    ("copy", "kind", "roles"),
    [
        (copy_pytorch_job_fields, "pytorch", {"Master": 1, "Worker": 2}),
        (copy_tf_job_fields, "tensorflow", {"PS": 1, "Worker": 2}),
        (copy_mpi_job_fields, "mpi", {"Launcher": 1, "Worker": 2}),
    ],
)
POLICY = {"backoff_limit": 3, "active_deadline_seconds": 600, "ttl_seconds_after_finished": 60}


def worker_pod(manifest):
    return replica_specs(manifest)["Worker"]["template"]["spec"]


def with_others_fields(manifest):
    """As a server, a queueing controller, a webhook and a colleague would leave it."""
    live = deepcopy(manifest)
    live["metadata"] |= {"resourceVersion": "7", "finalizers": ["example.com/hold"]}
    live["metadata"]["labels"]["theirs"] = "yes"
    live["metadata"]["annotations"]["note"] = "theirs"
    live["spec"]["runPolicy"]["suspend"] = True
    live["status"] = {"conditions": []}
    pod = worker_pod(live)
    pod.setdefault("nodeSelector", {})["flavour"] = "spot"
    pod.setdefault("tolerations", []).append({"key": "spot", "operator": "Exists"})
    pod["containers"][0].setdefault("env", []).insert(0, {"name": "PROXY", "value": "theirs"})
    pod["containers"].append({"name": "mesh", "image": "mesh:1"})
    return live


@EVERY_KIND
def test_an_equal_job_needs_no_update_whatever_others_added(copy, kind, roles):
    live = with_others_fields(job(kind, roles, 1, **POLICY))
    worker_pod(live)["containers"][0]["resources"]["limits"][GPU] = "1"
    before = deepcopy(live)
    assert copy(job(kind, roles, 1, **POLICY), live) is False
    assert live == before


@EVERY_KIND
@pytest.mark.parametrize(
    "change",
    [
        {"labels": {"team": "a", "new": ""}},
        {"labels": {"team": "b"}},
        {"labels": {}},
        {"backoff_limit": 0},
        {"ttl_seconds_after_finished": None},
        {"active_deadline_seconds": None},
        {"clean_pod_policy": "All"},
        {"gpus": 0},
    ],
)
def test_each_owned_change_is_copied_and_reported_once(copy, kind, roles, change):
    first = {"gpus": 1, "labels": {"team": "a"}, **POLICY}
    live, desired = with_others_fields(job(kind, roles, **first)), job(kind, roles, **first | change)
    assert copy(desired, live) is True
    assert live == with_others_fields(desired)
    assert copy(desired, live) is False


def test_a_role_that_left_the_spec_goes_even_from_a_job_made_by_hand():
    live = job("tensorflow", {"PS": 1, "Worker": 2})
    del live["metadata"]["annotations"][OWNED_FIELDS]
    assert copy_tf_job_fields(job("tensorflow", {"Worker": 2}), live)
    assert list(replica_specs(live)) == ["Worker"]


def test_suspend_is_set_at_creation_and_never_after():
    desired = job("pytorch", {"Worker": 1}, options={"runPolicy": {"suspend": True}})
    assert desired["spec"]["runPolicy"]["suspend"] is True
    admitted = deepcopy(desired)
    admitted["spec"]["runPolicy"]["suspend"] = False
    assert copy_pytorch_job_fields(desired, admitted) is False


def random_job(dice):
    def some(items):
        return dice.sample(items, dice.randint(0, len(items)))

    sources = [{"value": "hunter2"}, {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    container = {
        "env": [{"name": name, **dice.choice(sources)} for name in some(["A", "B", "C"])],
        "args": some(["x", "y"]),
    }
    made = template("pytorch", dice.randint(0, 2), **{key: each for key, each in container.items() if each})
    pod = {
        "nodeSelector": dict.fromkeys(some(["zone", "model"]), dice.choice("ab")),
        "tolerations": [{"key": key} for key in some(["gpu", "fast"])],
        "volumes": [{"name": name, dice.choice(["emptyDir", "secret"]): {}} for name in some(["v", "w"])],
    }
    made["spec"] |= {key: each for key, each in pod.items() if each}
    roles = {role: ReplicaSpec(1, template=made) for role in ["Worker", *some(["Master"])]}
    return generate_pytorch_job(
        "tune", "ml", dict.fromkeys(["j", *some(["k", "l"])], "v"), KFSpec("pytorch", roles)
    )


def test_any_series_of_specs_ends_as_the_last_one_alone_would():
    dice = random.Random(7)
    plain = random_job(dice)
    shared = with_others_fields(plain)
    for _ in range(200):
        desired = random_job(dice)
        changed = plain != desired
        assert copy_pytorch_job_fields(desired, plain) is changed
        assert plain == desired
        assert "hunter2" not in desired["metadata"]["annotations"][OWNED_FIELDS]

        copy_pytorch_job_fields(desired, shared)
        expected = with_others_fields(desired)
        for each in (shared, expected):
            worker_pod(each)["tolerations"].sort(key=lambda toleration: toleration["key"] == "spot")
        assert shared == expected


@pytest.mark.parametrize("record", ["", "[1", '{"fields": {"spec": {"runPolicy": 3}}}'])
def test_a_damaged_record_is_replaced(record):
    desired = job("pytorch", {"Worker": 1})
    live = deepcopy(desired)
    live["metadata"]["annotations"][OWNED_FIELDS] = record
    assert copy_pytorch_job_fields(desired, live)
    assert live == desired


def test_kinds_must_agree():
    with pytest.raises(InvalidInputError, match="expected a TFJob, not a PyTorchJob"):
        copy_tf_job_fields(job("tensorflow", {"Worker": 1}), job("pytorch", {"Worker": 1}))
