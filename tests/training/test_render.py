import json
import re
from pathlib import Path

import click
import pytest
import yaml

from streams.errors import InvalidInputError
from tests.support.builders import node
from tests.support.scenario import Scenario
from tests.support.training import GPU, kubeflow_pods, replica_specs, with_uids

SPEC = """\
name: tune
image: train:1
command: [python, train.py]
workers: 4
gpus: 8
queue: research
user: ann
env: {EPOCHS: "3", NOTE: naïve}
"""


@pytest.fixture
def render(cli):
    return lambda *arguments: json.loads(cli("job", "render", "-o", "json", *arguments))


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="job.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return to_file


def containers(manifest):
    return {role: each["template"]["spec"]["containers"][0] for role, each in replica_specs(manifest).items()}


def shape(manifest):
    """By role, its count and the GPUs of each replica."""
    return {
        role: (
            replica_specs(manifest)[role]["replicas"],
            int(each.get("resources", {}).get("limits", {}).get(GPU, 0)),
        )
        for role, each in containers(manifest).items()
    }


@pytest.mark.parametrize(
    ("flags", "api_version", "expected"),
    [
        ("--kind pytorch", "v1", {"Master": (1, 8), "Worker": (4, 8)}),
        ("--min-workers 2 --max-workers 6", "v1", {"Worker": (4, 8)}),
        ("--kind tensorflow", "v1", {"Worker": (4, 8)}),
        ("--kind tensorflow --chief --ps 2", "v1", {"Chief": (1, 8), "Worker": (4, 8), "PS": (2, 0)}),
        ("--kind mpi", "v2beta1", {"Launcher": (1, 0), "Worker": (4, 8)}),
        ("--kind mpi --mpi-version v1", "v1", {"Launcher": (1, 0), "Worker": (4, 8)}),
    ],
)
def test_flags_cover_the_common_case(render, flags, api_version, expected):
    made = render("tune", "--workers", 4, "--gpus", 8, "--image", "train:1", *flags.split())
    assert (made["apiVersion"], shape(made)) == (f"kubeflow.org/{api_version}", expected)


@pytest.mark.parametrize(("kind", "role"), [("pytorch", "Master"), ("tensorflow", "Worker")])
def test_one_gpu_is_one_pod(render, kind, role):
    assert shape(render("one", "--image", "x", "--gpus", 1, "--kind", kind)) == {role: (1, 1)}


def test_only_the_mpi_launcher_runs_the_command_and_each_gpu_is_a_slot(render):
    made = render(
        "pi", "--kind", "mpi", "--gpus", 4, "--image", "mpi:1", "--", "mpirun", "-n", "4", "--", "pi"
    )
    assert containers(made)["Launcher"]["command"] == ["mpirun", "-n", "4", "--", "pi"]
    assert "command" not in containers(made)["Worker"]
    assert made["spec"]["slotsPerWorker"] == 4


def test_a_file_and_flags_say_the_same(cli, render, write):
    flags = "tune --image train:1 --workers 4 --gpus 8 --queue research --user ann -e EPOCHS=3 -e NOTE=naïve"
    from_flags = render(*flags.split(), "--", "python", "train.py")
    assert yaml.safe_load(cli("job", "render", "-f", write(SPEC))) == from_flags


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(render, write, encoding):
    saved = write(("\n" + SPEC).replace("\n", "\r\n").encode(encoding), "windows.yaml")
    assert render("-f", saved) == render("-f", write(SPEC))


def test_short_settings_fill_templates_in_and_flags_override_both(render, write):
    file = write(
        """
        name: tune
        kind: tensorflow
        image: common:1
        gpus: 2
        env: {A: file, B: file}
        template: {spec: {nodeSelector: {zone: a}}}
        replicaSpecs:
          Chief: {}
          Worker:
            replicas: 3
            template:
              spec:
                containers:
                - name: tensorflow
                  image: own:1
                  args: [x]
                  env: [{name: A, value: own}]
                  resources: {limits: {nvidia.com/gpu: 1}}
        """.replace("\n        ", "\n")
    )
    made = render("-f", file, "-e", "B=flag")
    assert shape(made) == {"Chief": (1, 2), "Worker": (3, 1)}
    assert [each["image"] for each in containers(made).values()] == ["common:1", "own:1"]
    assert containers(made)["Worker"]["env"] == [
        {"name": "A", "value": "own"},
        {"name": "B", "value": "flag"},
    ]
    assert replica_specs(made)["Chief"]["template"]["spec"]["nodeSelector"] == {"zone": "a"}

    made = render("-f", file, "--gpus", 0, "--workers", 5, "--image", "flag:1", "--", "run")
    assert (made["metadata"]["name"], shape(made)) == ("tune", {"Chief": (1, 0), "Worker": (5, 0)})
    worker = containers(made)["Worker"]
    assert (worker["image"], worker["command"], "args" in worker) == ("flag:1", ["run"], False)


def test_a_variable_is_the_text_that_was_written(render, write):
    written = ["10", "010", "3.10", "1e-4", "1_000", "on", "True", "12:30", "2026-03-01", "null", ""]
    lines = "".join(f"  V{index}: {text}\n" for index, text in enumerate(written))
    made = render("tune", "--image", "i", "-f", write(f"env:\n{lines}"))
    assert [each["value"] for each in containers(made)["Master"]["env"]] == written


@pytest.mark.parametrize(
    "text",
    [
        "env: {N: 10, TOKEN: {secretKeyRef: {name: hub, key: token}}}",
        "env: {N: 10, TOKEN: {valueFrom: {secretKeyRef: {name: hub, key: token}}}}",
        "env: [{name: N, value: 10}, {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}]",
        "{env: {N: 10}, secrets: ['TOKEN=hub:token']}",
    ],
)
def test_a_variable_can_come_from_a_secret(render, write, text):
    assert containers(render("tune", "--image", "i", "-f", write(text)))["Master"]["env"] == [
        {"name": "N", "value": "10"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    ]


def test_whole_secrets_and_read_only_volumes(render, write):
    flags = "--image i --secret hub --secret keys:/keys -v data:/d:ro -v data:/w:rw"
    made = render("tune", "-f", write("secrets: [wandb, hub]"), *flags.split())
    master = containers(made)["Master"]
    assert master["envFrom"] == [{"secretRef": {"name": "wandb"}}, {"secretRef": {"name": "hub"}}]
    assert master["volumeMounts"] == [
        {"name": "claim-0", "mountPath": "/d", "readOnly": True},
        {"name": "claim-0", "mountPath": "/w"},
        {"name": "secret-0", "mountPath": "/keys", "readOnly": True},
    ]
    volumes = replica_specs(made)["Master"]["template"]["spec"]["volumes"]
    assert volumes[1] == {"name": "secret-0", "secret": {"secretName": "keys"}}


@pytest.mark.parametrize(
    ("wanted", "nodes"), [("a10", {"A10"}), ("H100", {"H100"}), ("V100, A100", {"A100"}), ("V100", set())]
)
def test_a_gpu_model_confines_the_roles_that_have_gpus(render, wanted, nodes):
    labelled = {name: {"nvidia.com/gpu.product": f"NVIDIA-{name}-80GB"} for name in ("A10", "A100", "H100")}
    cluster = Scenario(node("cpu", 0, cpu=500), [node(name, labels=each) for name, each in labelled.items()])
    flags = "tune --image i --kind tensorflow --ps 1 --workers 2 --gpus 4 --cpu 32"
    made = render(*flags.split(), "--gpu-model", wanted)

    placed = cluster.apply(with_uids(kubeflow_pods(made))).bindings

    assert {where for name, where in placed.items() if "worker" in name} == nodes
    assert nodes or "had the GPU model NVIDIA-H100-80GB" in cluster.last_wait("tune").message


def test_volumes_memory_and_times(render):
    flags = "-v data:/data -v data:/again --shared-memory 8Gi --memory 64Gi --deadline 1h30m --ttl 0"
    made = render("tune", "--image", "i", *flags.split())
    assert replica_specs(made)["Master"]["template"]["spec"]["volumes"] == [
        {"name": "claim-0", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}},
    ]
    worker, policy = containers(made)["Master"], made["spec"]["runPolicy"]
    assert [each["mountPath"] for each in worker["volumeMounts"]] == ["/data", "/again", "/dev/shm"]
    assert worker["resources"]["limits"] == {"memory": "64Gi"}
    assert (policy["activeDeadlineSeconds"], policy["ttlSecondsAfterFinished"]) == (5400, 0)


@pytest.mark.parametrize("kind", ["pytorch", "tensorflow", "mpi"])
def test_a_rendered_manifest_is_a_spec_too_and_its_gang_grows_with_it(cli, render, write, kind):
    spec = write(SPEC + "logs: {context: {taskID: a}}\nbackoffLimit: 0\n")
    rendered = write(cli("job", "render", "-f", spec, "--kind", kind), "rendered.yaml")
    assert render("-f", rendered) == render("-f", spec, "--kind", kind)
    assert render("-f", rendered, "--workers", 9) == render("-f", spec, "--kind", kind, "--workers", 9)


def test_pods_are_attributed_under_the_configured_key(render, write, monkeypatch):
    monkeypatch.setenv("LOGNAME", "login")
    config = write(
        "accounting: {userKeys: [example.com/owner]}\ntraining: {schedulerName: gpus}", "config.yaml"
    )

    def worker(*flags):
        return replica_specs(render("tune", "--image", "i", "--config", config, *flags))["Master"]["template"]

    assert worker()["metadata"]["annotations"]["example.com/owner"] == "login"
    assert worker("-l", "example.com/owner=bo")["metadata"]["annotations"]["example.com/owner"] == "bo"
    assert worker()["spec"]["schedulerName"] == "gpus"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SPEC + "worker: 2", r"line 9: worker is not a known key: did you mean workers\?"),
        (SPEC + "gpus: 1", "line 9: the key 'gpus' repeats"),
        (SPEC.replace('"3"', "[1]"), r"env\.EPOCHS is a list"),
        (SPEC.replace('"3"', "{secretKeyRef: {name: hub}}"), r"env\.EPOCHS\.secretKeyRef lacks key"),
        (SPEC.replace('"3"', "{}"), "give one of secretKeyRef"),
        (SPEC + "secrets: [TOKEN=hunter2]", "^(?!.*hunter2).*VARIABLE=SECRET:KEY"),
        (SPEC + "volumes: ['data:/d:rx']", "or CLAIM:/PATH:ro"),
        (SPEC.replace("gpus: 8", "gpuModel: H100"), "a GPU model needs a number of GPUs"),
        (SPEC + "gpuModel: H100\nschedulerName: volcano", "volcano would ignore the GPU model"),
        (
            SPEC.replace("workers: 4", "workers: 2.5"),
            "workers is the number 2.5, but must be a whole number$",
        ),
        (SPEC + "version: 2", "version"),
        (SPEC + "ps: 1", "PyTorchJob has no role 'PS'"),
        (SPEC + "kind: mpi\nminWorkers: 1", "for elastic PyTorch jobs"),
        (SPEC + "volumes: [data]", "must be CLAIM:/PATH"),
        (SPEC + "namespace: ML", "the namespace 'ML' must be"),
        (SPEC + "template: {spec: {containers: [{env: [1]}]}}", r"the template of Master.*env\[0\]"),
        (SPEC + "options: {runPolicy: [1]}", "runPolicy: it is a list of 1, but must be keys with values"),
        (SPEC + "logs: {templates: [{displayName: a, templateUris: ['file:///x']}]}", "must begin with http"),
        (SPEC + 'topology: "\\ud800"', "not valid Unicode"),
        ("name: tune", "needs an image"),
        ("", "give the job a name"),
        ("- tune", "it is a list of 1, but must be keys with values"),
        ("apiVersion: batch/v1\nkind: Job\nspec: {}", "'Job' cannot be generated"),
        ("apiVersion: kubeflow.org/v1beta1\nkind: TFJob\nspec: {}", "TFJob is in kubeflow.org/v1$"),
        ("apiVersion: kubeflow.org/v1\nkind: TFJob\nspec: {}", "has no tfReplicaSpecs"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(render, write, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        render("-f", write(content))


def test_bad_flags_are_refused_with_the_cause(render):
    with pytest.raises(InvalidInputError, match="give an --image"):
        render("tune")
    with pytest.raises(click.BadParameter, match="KEY=VALUE"):
        render("tune", "--image", "i", "-e", "A")
    with pytest.raises(InvalidInputError, match="not valid Unicode"):
        render("tune", "--image", "i", "--", "caf\udce9")
    with pytest.raises(InvalidInputError, match="not a duration"):
        render("tune", "--image", "i", "--deadline", "60")


def test_the_manuals_examples_work(render, write):
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    *specs, config = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    settings = write(config, "config.yaml")
    kinds = [render("-f", write(each), "--config", settings)["kind"] for each in specs]
    assert kinds == ["PyTorchJob", "TFJob"]


def test_a_device_class_takes_the_place_of_a_manifests_gpu_limits_and_back(render, write):
    plain = write(json.dumps(render("-f", write(SPEC))), "plain.json")
    template, job = render("-f", plain, "--device-class", "mig.nvidia.com")["items"]
    assert template["metadata"]["name"] == "slotstream-8x-mig.nvidia.com"
    assert GPU not in json.dumps(job)
    assert containers(job)["Worker"]["resources"]["claims"] == [{"name": "slotstream-gpus"}]
    claiming = write(json.dumps(job), "claiming.json")
    assert (
        render("-f", claiming, "--gpus", 2)["items"][0]["metadata"]["name"] == "slotstream-2x-mig.nvidia.com"
    )
    assert containers(render("-f", claiming, "--gpu-resource", GPU))["Worker"]["resources"]["limits"] == {
        GPU: "8"
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device-class", "a"], "give --gpus"),
        (["--device-class", "a", "--gpus", 33], "at most 32"),
        (["--device-class", "A B", "--gpus", 1], "device class 'A B'"),
        (["--device-class", "a", "--gpus", 1, "--gpu-resource", GPU], "not both"),
    ],
)
def test_a_device_class_that_cannot_be_claimed_is_refused(render, flags, cause):
    with pytest.raises(InvalidInputError, match=cause):
        render("tune", "--image", "train:1", *flags)
