import msgspec
import orjson
import pytest

from streams.errors import InvalidInputError
from streams.kube.identity import membership
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.kubetypes.meta import Metadata
from streams.settings import Settings
from tests.support.builders import at, pod

NOW = at("08:00")


def member(**options):
    return membership(msgspec.convert(pod("p", **options)["metadata"], Metadata), NOW)


def test_the_job_is_the_first_that_a_pod_names():
    marks = [
        ("annotations", "scheduling.k8s.io/group-name", "volcano"),
        ("labels", "scheduling.x-k8s.io/pod-group", "plugins"),
        ("annotations", "slotstream/gang", "annotated"),
        ("labels", "training.kubeflow.org/job-name", "kubeflow"),
        ("labels", "jobset.sigs.k8s.io/jobset-name", "set"),
    ]
    names = []
    for first in range(len(marks) + 1):
        parts = {
            part: {key: name for each, key, name in marks[first:] if each == part}
            for part in ("labels", "annotations")
        }
        names.append(member(owner=("Job", "owner"), **parts).name)

    assert names == ["volcano", "plugins", "annotated", "kubeflow", "set", "owner"]
    assert member().name == "p"


def test_a_pod_does_not_join_a_gang_by_sharing_its_name():
    assert member().key != member(annotations={"slotstream/gang": "p"}).key


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        (("ReplicaSet", "serve-5d8f"), {"pod-template-hash": "5d8f"}, ("Deployment", "serve")),
        (("ReplicaSet", "serve-v2"), {}, ("ReplicaSet", "serve-v2")),
        (("Job", f"nightly-{NOW // 60000}"), {}, ("CronJob", "nightly")),
        (("Job", "eval-20260302"), {}, ("Job", "eval-20260302")),
        (("StatefulSet", "lab"), {"notebook-name": "lab"}, ("Notebook", "lab")),
        (("RayCluster", "ray"), {"ray.io/cluster": "ray"}, ("RayCluster", "ray")),
        (None, {}, ("Pod", "p")),
    ],
)
def test_the_workload_is_what_a_person_would_name(owner, labels, workload):
    found = member(owner=owner, labels=labels)

    assert (found.workload_kind, found.workload) == workload


def prune(manifest):
    return Pruner(Settings()).prune(KINDS["Pod"], manifest)


def test_pruning_drops_whatever_may_hold_a_secret_and_is_idempotent():
    manifest = pod("p", annotations={"kubectl.kubernetes.io/last-applied-configuration": "hunter2"})
    manifest["spec"]["containers"][0] |= {
        "env": [{"value": "hunter2"}],
        "command": ["hunter2"],
        "args": ["hunter2"],
    }
    manifest["status"]["message"] = "hunter2"

    pruned = prune(manifest)

    assert b"hunter2" not in pruned
    assert prune(orjson.loads(pruned)) == pruned == prune(pod("p"))


def test_a_null_is_an_absent_field_and_a_wrong_type_is_named():
    manifest = pod("p")
    manifest["metadata"]["labels"] = None
    assert prune(manifest) == prune(pod("p"))

    with pytest.raises(InvalidInputError, match=r"\$\.spec\.priority"):
        prune(pod("p", priority="high"))
