import re

import msgspec
import pytest
import yaml

from streams.kube.gpu import GpuCatalog
from streams.kube.kinds import kind_of
from streams.kube.kubeflow import read_training_job
from streams.kube.pruning import Pruner
from streams.settings import Settings
from streams.training import JobCondition, common_condition_from_mpi
from streams.training.summaries import summarize
from tests.support.training import GPU, conditions, job, replica_specs, template

GPUS = GpuCatalog(Settings().gpus)


def roles(summary):
    return [(each.role, each.replicas, each.gpus) for each in summary.roles]


def other(kind, spec, status=None):
    return {"kind": kind, "metadata": {"name": "tune"}, "spec": spec, "status": status or {}}


def watched(manifest):
    """As the engine reads it, after pruning."""
    kind = kind_of(manifest["apiVersion"], manifest["kind"])
    pruned = msgspec.json.decode(Pruner(Settings()).prune(kind, manifest), type=kind.fields)
    return read_training_job(manifest["kind"], pruned, GPUS)


@pytest.mark.parametrize(
    ("entries", "phase"),
    [
        ((), "Created"),
        (("Created", "Running"), "Running"),
        (("Created", "Restarting"), "Restarting"),
        (("Running=False", "Suspended"), "Suspended"),
        (("Created", "Running", "Suspended=False"), "Running"),
        (("Succeeded", "Running=False"), "Succeeded"),
        (("Failed", "Succeeded", "Running"), "Failed"),
        (("Running", "Failed=Unknown", "Novel"), "Running"),
    ],
)
@pytest.mark.parametrize("kind", ["pytorch", "mpi"])
def test_the_phase_comes_from_true_conditions_not_from_their_order(kind, entries, phase):
    manifest = job(kind, {"Launcher" if kind == "mpi" else "Master": 1})
    found = watched(manifest | {"status": {"conditions": conditions(*entries)}})
    assert (found.summary["phase"], found.finished) == (phase, phase in ("Succeeded", "Failed"))


@pytest.mark.parametrize(
    ("manifest", "phase"),
    [
        (other("TrainJob", {}, {"conditions": conditions("Complete")}), "Succeeded"),
        (other("TrainJob", {}, {"jobsStatus": [{"active": 1}]}), "Running"),
        (other("JobSet", {}, {"conditions": conditions("Completed")}), "Succeeded"),
        (other("JobSet", {"suspend": True}), "Suspended"),
        (other("Job", {}, {"state": {"phase": "Completed"}}), "Succeeded"),
        (other("Job", {}, {"state": {"phase": "Pending"}}), "Created"),
    ],
)
def test_other_operators_words_give_the_same_phases(manifest, phase):
    assert summarize(manifest, GPUS).phase == phase


def test_an_mpi_condition_is_copied_field_for_field():
    written = {
        "type": "Failed",
        "status": "True",
        "reason": "BackoffLimitExceeded",
        "message": "the launcher failed",
        "lastUpdateTime": "2026-03-01T10:00:00Z",
        "lastTransitionTime": "2026-03-01T09:00:00Z",
    }
    condition = common_condition_from_mpi(written)
    assert isinstance(condition, JobCondition)
    assert msgspec.to_builtins(condition) == written


def test_no_secret_survives_pruning():
    manifest = job("pytorch", {"Worker": 2}, 4, annotations={"vault.example/token": "hunter2"})
    container = replica_specs(manifest)["Worker"]["template"]["spec"]["containers"][0]
    container |= {
        "env": [{"name": "hunter2", "value": "hunter2"}],
        "command": ["hunter2"],
        "args": ["hunter2"],
    }
    pruned = Pruner(Settings()).prune(kind_of("kubeflow.org/v1", "PyTorchJob"), manifest)
    assert b"hunter2" not in pruned
    assert b"owned-fields" not in pruned
    assert watched(manifest).gpus == 8


def test_a_job_written_by_hand_gets_the_operators_defaults():
    manifest = {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": {"name": "pi"},
        "spec": {
            "mpiReplicaSpecs": {
                "worker": {"template": template("w", 1)},
                "Launcher": {"template": template("l")},
            }
        },
    }
    assert watched(manifest).summary["roles"] == [
        {"role": "Launcher", "replicas": 1, "gpus": 0, "container": "l"}
    ]

    replica_specs(manifest)["worker"]["replicas"] = 3
    assert (watched(manifest).min_members, watched(manifest).late_members) == (4, 0)

    manifest["spec"] |= {
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"schedulingPolicy": {"minAvailable": 4, "queue": "hpc"}},
    }
    found = watched(manifest)
    assert (found.min_members, found.late_members, found.queue, found.gpus) == (3, 1, "hpc", 3)


def test_a_train_job_takes_what_it_omits_from_its_runtime():
    def replicated(name, pod_template):
        return {"name": name, "template": {"spec": {"template": pod_template}}}

    jobs = [replicated("dataset-initializer", template("fetch")), replicated("node", template("node", 8))]
    runtime = {"spec": {"mlPolicy": {"numNodes": 2}, "template": {"spec": {"replicatedJobs": jobs}}}}
    own = {"trainer": {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: 1}}}}

    assert roles(summarize(other("TrainJob", {}), GPUS, runtime)) == [
        ("dataset-initializer", 1, 0),
        ("node", 2, 8),
    ]
    assert summarize(other("TrainJob", own), GPUS, runtime).gpus == 3


def test_a_job_set_has_replicas_times_parallelism_pods():
    workers = {
        "name": "w",
        "replicas": 2,
        "template": {"spec": {"parallelism": 3, "template": template("c", 4)}},
    }
    summary = summarize(other("JobSet", {"replicatedJobs": [workers]}), GPUS)
    assert (roles(summary), summary.gpus) == ([("w", 6, 4)], 24)


def test_every_upstream_example_agrees_with_its_description(shared_data):
    folder = shared_data / "manifests"
    described = dict(
        re.findall(r"^\| `(examples/\S+)` \| (.+?) \|", (folder / "SOURCES.md").read_text(), re.M)
    )
    assert sorted(described) == sorted(f"examples/{path.name}" for path in (folder / "examples").iterdir())
    for path, description in described.items():
        *runtime, manifest = filter(None, yaml.safe_load_all((folder / path).read_bytes()))
        summary = summarize(manifest, GPUS, *runtime)
        kinds, contents = description.split(": ")
        assert summary.kind == kinds.split(", ")[-1]
        if summary.kind == "TrainJob":
            assert roles(summary) == [("node", int(contents.split()[0]), 0)]
            continue
        counts, gpus = contents.split("; ")
        assert {f"{each.role} {each.replicas}" for each in summary.roles} == set(counts.split(", ")), path
        assert f"{summary.gpus:g} GPUs" == gpus, path
        if manifest["apiVersion"].startswith("kubeflow.org/"):
            assert watched(manifest).summary == msgspec.to_builtins(summary)
