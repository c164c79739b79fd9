"""`slotstream job` against a real API server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from streams.cli import slotstream
from streams.connector import ApiError, KubeClient
from streams.errors import InvalidInputError, SlotstreamError
from tests.support.servers.log_kubelet import log_kubelet
from tests.support.training import conditions, job_set_pods, kubeflow_pods, replica_specs, template
from tools.stack.control_plane import CLAIM_CONTROLLER
from tools.stack.devices import DRA, DRIVER, claim_template, device_class
from tools.stack.manifests import manifest, node
from tools.stack.processes import wait_until

pytestmark = pytest.mark.usefixtures("small_crds")

TUNE = manifest("kubeflow.org/v1", "PyTorchJob", "tune")
FLAGS = ("tune", "--image", "train:1", "--workers", 1, "--gpus", 4)


def version(kube):
    return kube.get(TUNE)["metadata"]["resourceVersion"]


def start(kube, pods, node_name="n1", phase="Running"):
    for pod in pods:
        pod["spec"]["nodeName"] = node_name
        kube.patch(kube.create(pod), {"status": {"phase": phase}}, "status")
    return pods


def test_apply_creates_updates_and_leaves_others_fields_alone(kube, job_command, tmp_path):
    spec = tmp_path / "job.json"
    spec.write_text(json.dumps({"template": template("pytorch", ports=[{"containerPort": 23456}])}))
    flags = (*FLAGS, "-f", spec)
    created = job_command("apply", *flags, "--ttl", "1h", "--user", "ann")
    assert created == "PyTorchJob default/tune created: Master 1, Worker 1; 8 GPUs\n"
    kube.patch(TUNE, {"metadata": {"labels": {"theirs": "yes"}}, "spec": {"runPolicy": {"suspend": True}}})
    before = version(kube)

    assert " unchanged: " in job_command("apply", *flags, "--ttl", "1h")
    assert version(kube) == before

    assert " updated: Master 1, Worker 2" in job_command("apply", *flags, "--workers", 2)
    live = kube.get(TUNE)
    assert live["metadata"]["labels"] == {"theirs": "yes"}
    assert live["metadata"]["annotations"]["slotstream/user"] == "ann"
    assert live["spec"]["runPolicy"] == {
        "cleanPodPolicy": "Running",
        "schedulingPolicy": {"minAvailable": 3},
        "suspend": True,
    }
    [container] = replica_specs(live)["Worker"]["template"]["spec"]["containers"]
    assert container["ports"] == [{"containerPort": 23456, "protocol": "TCP"}]


def test_a_device_class_gives_each_pod_a_claim(kube, job_command):
    flags = (*FLAGS, "--device-class", DRIVER)
    with pytest.raises(InvalidInputError, match="no DeviceClass"):
        job_command("apply", *flags)
    kube.create(device_class())
    job_command("apply", *flags, "--dry-run")
    assert kube.items(DRA, "ResourceClaimTemplate") == []
    assert job_command("apply", *flags).endswith("created: Master 1, Worker 1; 8 GPUs\n")
    assert " unchanged: " in job_command("apply", *flags)
    spec = replica_specs(kube.get(TUNE))["Worker"]["template"]["spec"]
    kube.create(manifest("v1", "Pod", "worker", spec=spec))
    with kube.controller_manager([CLAIM_CONTROLLER]):
        (made,) = wait_until(lambda: kube.items(DRA, "ResourceClaim"), "the pod's claim")
    (request,) = made["spec"]["devices"]["requests"]
    assert (request["exactly"]["deviceClassName"], request["exactly"]["count"]) == (DRIVER, 4)

    kube.create(claim_template(f"slotstream-2x-{DRIVER}", gpus=8))
    with pytest.raises(InvalidInputError, match="other devices than its name says"):
        job_command("apply", *flags, "--gpus", 2)
    assert job_command("apply", *FLAGS).endswith("; 8 GPUs\n")
    assert "laims" not in json.dumps(kube.get(TUNE)["spec"])


def test_a_dry_run_shows_the_difference_and_writes_nothing(kube, job_command):
    assert "+kind: PyTorchJob\n" in job_command("apply", *FLAGS, "--dry-run")
    assert kube.get(TUNE) is None
    job_command("apply", *FLAGS)
    before = version(kube)

    lines = job_command("apply", *FLAGS, "--backoff-limit", 2, "--dry-run").splitlines()

    assert [line for line in lines[2:] if line[0] in "+-"] == ["+    backoffLimit: 2"]
    assert "updated (dry run)" in lines[-1]
    assert version(kube) == before


def test_a_missing_claim_or_secret_is_named(kube):
    kube.create(manifest("v1", "Secret", "hub"))
    flags = "--secret hub --secret KEY=wandb:key --secret certs:/certs -v data:/d:ro --dry-run"
    arguments = ["job", "apply", "--kubeconfig", kube.kubeconfig, *FLAGS, *flags.split()]
    said = CliRunner().invoke(slotstream, list(map(str, arguments))).stderr
    assert re.findall("has no ([^,]*),", said) == [
        "PersistentVolumeClaim data",
        "Secret certs",
        "Secret wandb",
    ]


def test_list_shows_the_jobs_of_each_kind_once(kube, job_command):
    job_command("apply", *FLAGS, "--user", "ann", "--queue", "lab")
    job_command("apply", "pi", *FLAGS[1:], "--kind", "mpi", "--user", "bob")
    train = kube.create(manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", "new", spec={}))
    owner = {key: train[key] for key in ("apiVersion", "kind")} | {
        "name": "new",
        "uid": train["metadata"]["uid"],
    }
    made = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "new", spec={})
    made["metadata"]["ownerReferences"] = [owner]
    kube.create(made)

    rows = json.loads(job_command("list", "-A", "-o", "json"))

    assert {row["name"]: (row["kind"], row["gpus"], row["user"], row["queue"]) for row in rows} == {
        "tune": ("PyTorchJob", 8, "ann", "lab"),
        "pi": ("MPIJob", 4, "bob", None),
        "new": ("TrainJob", 0, None, None),
    }
    [_, own] = job_command("list", "--user", "ann").splitlines()
    assert own.split()[:5] == ["default", "tune", "PyTorchJob", "Created", "Master:1,Worker:1"]
    assert job_command("list", "-n", "kube-system") == ""


def test_apply_retries_when_another_writer_comes_between(kube, job_command, monkeypatch):
    job_command("apply", *FLAGS)
    send, writes = KubeClient.request, []

    async def raced(client, method, *arguments, **options):
        if method == "PUT":
            writes.append(method)
            if len(writes) < 3:
                kube.patch(TUNE, {"metadata": {"labels": {f"race-{len(writes)}": "won"}}})
        return await send(client, method, *arguments, **options)

    monkeypatch.setattr(KubeClient, "request", raced)
    job_command("apply", *FLAGS, "-l", "ours=too")
    assert kube.get(TUNE)["metadata"]["labels"] == {"race-1": "won", "race-2": "won", "ours": "too"}


def test_mpi_takes_the_version_that_the_cluster_serves(kube, job_command):
    job_command("apply", *FLAGS, "--kind", "mpi")
    assert kube.get(TUNE | {"kind": "MPIJob"})["spec"]["slotsPerWorker"] == 4


def test_what_the_cluster_cannot_take_is_named(kube, job_command, tmp_path):
    with pytest.raises(InvalidInputError, match=r"no CRD tfjobs\.kubeflow\.org \(v1\): install the Kubeflow"):
        job_command("apply", *FLAGS, "--kind", "tensorflow")
    with pytest.raises(InvalidInputError, match="no PriorityClass 'urgent'"):
        job_command("apply", *FLAGS, "--priority", "urgent")
    misspelt = tmp_path / "job.yaml"
    misspelt.write_text("options: {runPolicy: {suspnd: true}}")
    with pytest.raises(ApiError, match=r'unknown field "spec\.runPolicy\.suspnd"'):
        job_command("apply", *FLAGS, "-f", misspelt)
    assert kube.get(TUNE) is None

    job_command("apply", *FLAGS, "--queue", "a")
    with pytest.raises(InvalidInputError, match="queue is immutable: delete the job and apply it again"):
        job_command("apply", *FLAGS, "--queue", "b")
    with pytest.raises(InvalidInputError, match="a PyTorchJob is already named default/tune"):
        job_command("apply", *FLAGS, "--kind", "mpi")


def test_status_flags_a_finished_job_whose_pods_still_hold_gpus(kube, job_command):
    job_command("apply", *FLAGS, "--kind", "mpi", "--workers", 2, "--user", "ann")
    job = kube.get(TUNE | {"kind": "MPIJob"})
    launcher, *_ = start(kube, kubeflow_pods(job))
    kube.patch(job, {"status": {"conditions": conditions("Created", "Running")}}, "status")
    status = json.loads(job_command("status", "default/tune", "-o", "json"))
    assert [status[key] for key in ("kind", "phase", "user", "heldGpus")] == ["MPIJob", "Running", "ann", 8]
    assert (status["holdsGpusAfterFinishing"], status["gpuHours"]) == (False, None)

    kube.patch(launcher, {"status": {"phase": "Succeeded"}}, "status")
    kube.patch(job, {"status": {"conditions": conditions("Succeeded", "Running=False")}}, "status")
    lines = [" ".join(line.split()) for line in job_command("status", "tune").splitlines()]
    assert {"Phase: Succeeded (JobSucceeded)", "Launcher 1 0 0.00", "Worker 2 2 4.00"} <= set(lines)
    assert "Warning: the job has ended, but its pods still hold 8 GPUs: delete it to free them" in lines


def test_a_train_job_is_found_rather_than_the_job_set_it_made(kube, job_command):
    api = "trainer.kubeflow.org/v1alpha1"
    nodes = {"name": "node", "template": {"spec": {"template": template("node", 2)}}}
    kube.create(
        manifest(
            api, "ClusterTrainingRuntime", "torch", spec={"template": {"spec": {"replicatedJobs": [nodes]}}}
        )
    )
    job = kube.create(
        manifest(api, "TrainJob", "tune", spec={"runtimeRef": {"name": "torch"}, "trainer": {"numNodes": 3}})
    )
    job_set = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "tune")
    owner = {"apiVersion": api, "kind": "TrainJob", "name": "tune", "uid": job["metadata"]["uid"]}
    job_set["metadata"]["ownerReferences"] = [owner]
    start(kube, job_set_pods(kube.create(job_set), "node", 2, template("node", 2)))

    status = json.loads(job_command("status", "tune", "-o", "json"))

    assert (status["kind"], status["gpus"]) == ("TrainJob", 6)
    assert status["roles"] == [{"role": "node", "replicas": 3, "gpus": 2, "active": 2}]
    assert len(json.loads(job_command("logs", "tune", "-o", "json"))) == 2


def test_delete_removes_only_a_job_that_is_named_without_doubt(kube, job_command):
    job_command("apply", *FLAGS)
    namesake = kube.create(manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "tune"))
    with pytest.raises(InvalidInputError, match="both a PyTorchJob and a JobSet: choose with --kind"):
        job_command("delete", "tune")
    with pytest.raises(InvalidInputError, match="the job name '' must be"):
        job_command("delete", "default/", "--kind", "pytorch")

    assert job_command("delete", "tune", "--kind", "pytorch") == "PyTorchJob default/tune deleted\n"

    assert kube.get(TUNE) is None
    assert kube.get(namesake)
    for verb in ("delete", "status", "logs"):
        with pytest.raises(InvalidInputError, match="no training job default/tune"):
            job_command(verb, "tune", "--kind", "pytorch")


@pytest.fixture
def kubelet(kube):
    with log_kubelet() as serving:
        made = node("n1")
        made["status"] |= serving.node_status
        kube.create(made)
        yield serving


def test_follow_streams_late_replicas_and_repeats_nothing_after_a_lost_connection(
    kube, job_command, kubelet, monkeypatch
):
    monkeypatch.setattr("streams.cli.commands.job.logs._POLL_SECONDS", 0.05)
    job_command("apply", *FLAGS)
    master, worker = kubeflow_pods(kube.get(TUNE))
    kubelet.write("tune-master-0", b"epoch 1")
    start(kube, [master])

    with ThreadPoolExecutor(1) as thread:
        output = thread.submit(job_command, "logs", "tune", "--follow")
        try:
            wait_until(lambda: kubelet.followed["tune-master-0"], "the master's log to be followed")
            kubelet.hang_up()
            wait_until(lambda: kubelet.followed["tune-master-0"] > 1, "a second connection")
            kubelet.write("tune-worker-0", b"joined \xff" + b"." * 300_000)
            start(kube, [worker])
            wait_until(lambda: kubelet.followed["tune-worker-0"], "the worker's log to be followed")
            kubelet.write("tune-master-0", b"done")
        finally:
            # Its pods run on, as a parameter server would.
            kube.patch(TUNE, {"status": {"conditions": conditions("Succeeded")}}, "status")

    assert sorted(output.result().splitlines()) == [
        "[master-0] done",
        "[master-0] epoch 1",
        "[worker-0] joined \ufffd" + "." * 300_000,
    ]
    assert job_command("logs", "tune", "--tail", 1, "--role", "Master") == "[master-0] done\n"
    with pytest.raises(InvalidInputError, match="no role or replica 'ps': its roles are master, worker"):
        job_command("logs", "tune", "--follow", "--role", "ps")


def test_an_unreachable_kubelet_is_a_failure_not_an_empty_log(kube, job_command):
    with log_kubelet() as stopped:
        made = node("n1")
        made["status"] |= stopped.node_status
    kube.create(made)
    job_command("apply", *FLAGS)
    start(kube, kubeflow_pods(kube.get(TUNE)))
    with pytest.raises(SlotstreamError, match="some logs of default/tune could not be read"):
        job_command("logs", "tune", "--tail", 5)
