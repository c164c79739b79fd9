from copy import deepcopy

import pytest

from streams.errors import InvalidInputError
from streams.training import (
    JobLogs,
    KFSpec,
    ReplicaSpec,
    generate_mpi_job,
    generate_pytorch_job,
    generate_tf_job,
    get_logs,
)
from tests.support.training import GPU, job, replica_specs, spec, template


def gang_sizes(manifest):
    """As the job, and as each role's pods, state it."""
    on_pods = (each["template"]["metadata"]["annotations"] for each in replica_specs(manifest).values())
    minimum = manifest["spec"]["runPolicy"]["schedulingPolicy"]["minAvailable"]
    return {minimum, *(int(each["slotstream/gang-size"]) for each in on_pods)}


@pytest.mark.parametrize(
    ("generate", "kind", "roles", "api_version", "field"),
    [
        (generate_pytorch_job, "PyTorchJob", {"Master": 1, "Worker": 3}, "v1", "pytorchReplicaSpecs"),
        (generate_tf_job, "TFJob", {"Chief": 1, "PS": 1, "Worker": 2}, "v1", "tfReplicaSpecs"),
        (generate_mpi_job, "MPIJob", {"Launcher": 1, "Worker": 3}, "v2beta1", "mpiReplicaSpecs"),
    ],
)
def test_every_kind_gets_the_policy_and_its_pods_get_gang_user_and_queue(
    generate, kind, roles, api_version, field
):
    policy = {"backoff_limit": 0, "active_deadline_seconds": 60, "ttl_seconds_after_finished": 0}
    wanted = spec(kind, roles, 2, queue="research", priority_class="high", user="ann@example.com", **policy)
    untouched = deepcopy(wanted)

    made = generate("tune", "ml", {"team": "vision"}, wanted)

    assert wanted == untouched
    assert (made["apiVersion"], made["kind"]) == (f"kubeflow.org/{api_version}", kind)
    assert [made["metadata"][key] for key in ("name", "namespace", "labels")] == [
        "tune",
        "ml",
        {"team": "vision"},
    ]
    assert made["spec"]["runPolicy"] == {
        "backoffLimit": 0,
        "activeDeadlineSeconds": 60,
        "ttlSecondsAfterFinished": 0,
        "cleanPodPolicy": "Running",
        "schedulingPolicy": {"minAvailable": 4, "queue": "research", "priorityClass": "high"},
    }
    assert {role: each["replicas"] for role, each in made["spec"][field].items()} == roles
    for each in made["spec"][field].values():
        assert each["template"]["metadata"] == {
            "labels": {"team": "vision"},
            "annotations": {
                "slotstream/gang": "tune",
                "slotstream/gang-size": "4",
                "slotstream/user": "ann@example.com",
                "slotstream/queue": "research",
                "slotstream/time-limit": "60s",
            },
        }
        assert each["template"]["spec"]["schedulerName"] == "slotstream"
        assert each["template"]["spec"]["priorityClassName"] == "high"


def test_a_template_keeps_its_own_metadata_and_the_jobs_labels_win():
    own = template("pytorch") | {
        "metadata": {"labels": {"a": "pod", "b": "pod"}, "annotations": {"c": "pod"}}
    }
    made = generate_pytorch_job(
        "tune", "ml", {"a": "job"}, KFSpec("pytorch", {"worker": ReplicaSpec(template=own)})
    )
    metadata = replica_specs(made)["Worker"]["template"]["metadata"]
    assert metadata["labels"] == {"a": "job", "b": "pod"}
    assert metadata["annotations"]["c"] == "pod"


@pytest.mark.parametrize(
    ("kind", "roles", "options", "size"),
    [
        ("mpi", {"Launcher": 1, "Worker": 4}, {"launcherCreationPolicy": "WaitForWorkersReady"}, 4),
        ("mpi", {"Launcher": 1, "Worker": 0}, {"launcherCreationPolicy": "WaitForWorkersReady"}, 1),
        ("pytorch", {"Worker": 4}, {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 8}}, 2),
        ("pytorch", {"Worker": 4}, {"elasticPolicy": {}}, 4),
    ],
)
def test_the_gang_is_the_pods_that_must_start_together(kind, roles, options, size):
    assert gang_sizes(job(kind, roles, options=options)) == {size}


@pytest.mark.parametrize(
    ("name", "workers", "rule"),
    [
        ("a" * 54, 11, "-worker-10' would be longer than 63 characters: shorten the job name to 53"),
        ("7b-tune", 1, "DNS-1035 label.*starting with a letter"),
        ("run.v2", 1, "DNS-1035 label"),
        ("tune\n", 1, "DNS-1035 label"),
    ],
)
@pytest.mark.parametrize("kind", ["pytorch", "tensorflow", "mpi"])
def test_a_name_that_would_give_invalid_pod_names_is_refused(kind, name, workers, rule):
    """https://github.com/kubeflow/trainer/issues/1101"""
    launcher = {"Launcher": 1} if kind == "mpi" else {}
    with pytest.raises(InvalidInputError, match=rule):
        job(kind, launcher | {"Worker": workers}, name=name)
    assert job(kind, launcher | {"Worker": 10}, name="a" * 54)["metadata"]["name"] == "a" * 54


def test_roles_without_replicas_are_left_out():
    """https://github.com/flyteorg/flyteplugins/pull/313"""
    tensorflow = job("tensorflow", {"Worker": 2, "PS": 0, "Chief": 0})
    pytorch = job("pytorch", {"Master": 1, "Worker": 0})

    assert (list(replica_specs(tensorflow)), gang_sizes(tensorflow)) == (["Worker"], {2})
    assert (list(replica_specs(pytorch)), gang_sizes(pytorch)) == (["Master"], {1})
    assert len(get_logs("tensorflow", tensorflow["metadata"], False, 2, 0, 0, 0)) == 2
    assert len(get_logs("pytorch", pytorch["metadata"], True, 0, 0, 0, 0)) == 1


@pytest.mark.parametrize(
    ("kind", "roles", "fields", "rule"),
    [
        ("pytorch", {"PS": 1, "Worker": 1}, {}, "PyTorchJob has no role 'PS': its roles are Master, Worker"),
        ("pytorch", {"Master": 2}, {}, "allows one Master, not 2"),
        ("pytorch", {"Worker": -1}, {}, "Worker needs 0 to 100,000 replicas"),
        ("pytorch", {"Worker": 0}, {}, "has no replicas"),
        ("pytorch", {"Worker": 1, "worker": 1}, {}, "given twice"),
        ("pytorch", {"Master": 1}, {"options": {"elasticPolicy": {}}}, "needs at least one Worker"),
        (
            "pytorch",
            {"Worker": 1},
            {"options": {"elasticPolicy": {"minReplicas": 2}}},
            "minReplicas <= workers",
        ),
        ("pytorch", {"Worker": 1}, {"options": {"elasticPolicy": 3}}, "elasticPolicy is the number 3"),
        ("pytorch", {"Worker": 1}, {"options": {"slotsPerWorker": 1}}, "no option 'slotsPerWorker'"),
        ("pytorch", {"Worker": 2}, {"min_available": 3}, "minAvailable must be 1 to 2"),
        ("pytorch", {"Worker": 1}, {"backoff_limit": -1}, "backoffLimit must be 0 to"),
        ("pytorch", {"Worker": 1}, {"active_deadline_seconds": 0}, "activeDeadlineSeconds must be 1 to"),
        ("pytorch", {"Worker": 1}, {"queue": "My Queue"}, "the queue 'My Queue' must be"),
        ("pytorch", {"Worker": 1}, {"labels": {"owner": "a@b"}}, "value of label owner"),
        ("pytorch", {"Worker": 1}, {"labels": {"a b": "c"}}, "the key 'a b'"),
        ("pytorch", {"Worker": 1}, {"labels": {"slotstream/user": "bo"}, "user": "al"}, "both 'al' and 'bo'"),
        ("pytorch", {"Worker": 1}, {"logs": JobLogs(context={"podName": "x"})}, "not a task variable"),
        ("tensorflow", {"Chief": 1, "Master": 1}, {}, "a Chief or a Master, not both"),
        ("tensorflow", {"PS": 2}, {}, "needs a Worker, Chief or Master"),
        ("mpi", {"Worker": 2}, {}, "needs exactly one Launcher"),
        ("mpi", {"Launcher": 2}, {}, "allows one Launcher"),
        ("mpi", {"Launcher": 1}, {"mpi_version": "v1alpha2"}, "use v1 or v2beta1"),
        (
            "mpi",
            {"Launcher": 1},
            {"mpi_version": "v1", "options": {"mainContainer": "x"}},
            "container named 'x'",
        ),
        (
            "mpi",
            {"Launcher": 1},
            {"mpi_version": "v1", "options": {"mpiImplementation": "Intel"}},
            "MPIJob v1 has no",
        ),
        ("xgboost", {"Worker": 1}, {}, "use pytorch, tensorflow or mpi"),
    ],
)
def test_what_the_operator_would_refuse_is_refused_with_the_rule(kind, roles, fields, rule):
    with pytest.raises(InvalidInputError, match=rule):
        job(kind, roles, **fields)


@pytest.mark.parametrize(
    ("written", "rule"),
    [
        ({}, "needs a container"),
        (template("trainer"), "needs a container named 'pytorch'"),
        (template("Py_Torch"), "container name 'Py_Torch'"),
        (template("pytorch", image=None), "needs an image"),
        ({"spec": {"containers": template("pytorch")["spec"]["containers"] * 2}}, "repeats"),
        ({"spec": {"containers": "pytorch"}}, r"spec\.containers is 'pytorch', but must be a list"),
        (template("pytorch")["spec"], "has metadata and spec, not containers"),
        (template("pytorch", 0.5), "must be a whole number"),
        (template("pytorch", resources={"requests": {GPU: 1}}), "needs a limit"),
        (template("pytorch", resources={"limits": {"memory": "4GB"}}), "memory of container.*not a quantity"),
        (template("pytorch", resources={"limits": {"cpu": 1}, "requests": {"cpu": 2}}), "above its limit"),
    ],
)
def test_a_template_whose_pods_could_never_run_is_refused(written, rule):
    with pytest.raises(InvalidInputError, match=rule):
        generate_pytorch_job("tune", "ml", {}, KFSpec("pytorch", {"Worker": ReplicaSpec(template=written)}))


def test_restart_policies_follow_the_mpi_version():
    retried = KFSpec("mpi", {"Launcher": ReplicaSpec(1, "ExitCode", template("any-name"))})
    assert (
        replica_specs(generate_mpi_job("pi", "ml", {}, retried, "v1"))["Launcher"]["restartPolicy"]
        == "ExitCode"
    )
    with pytest.raises(InvalidInputError, match=r"is one of Never, OnFailure$"):
        generate_mpi_job("pi", "ml", {}, retried)


def test_a_generator_refuses_another_kinds_spec():
    with pytest.raises(InvalidInputError, match="a pytorch spec cannot make a TFJob"):
        generate_tf_job("tune", "ml", {}, spec("pytorch", {"Worker": 1}))
