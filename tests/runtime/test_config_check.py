import asyncio
import json

from click.testing import CliRunner

from streams.cli import slotstream
from streams.connector import KubeClient
from streams.pipeline.live_settings import LiveSettings
from streams.runtime.periodic import log_config_problems
from streams.settings import Settings
from streams.yamlfile import read_yaml
from tests.support.builders import GPU, bound, node, pod, queue
from tests.support.scenario import Scenario
from tools.stack.manifests import volcano_definitions

MODELS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-40GB", "NVIDIA-A100-80GB")
NODES = [node(f"n{number}", labels={"nvidia.com/gpu.product": model}) for number, model in enumerate(MODELS)]
SOUND = {
    "queues": [
        {"name": "top", "capability": {"gpus/H100": 8, GPU: 24, "cpu": 500}},
        {"name": "a", "parent": "top", "guarantee": {"gpus/h100": 8, "gpus": 24}},
    ],
    "namespaces": {"ml": {"defaultQueue": "a"}, "*": {"allowedQueues": ["default"]}},
    "budgets": [{"user": "*", "gpuHours": 1}, {"user": "ann", "queue": "a", "gpuHours": 1}],
}


def queues(*each):
    return {
        "scheduling": {"queues": [{"name": name, **spec} for name, spec in zip("abc", each, strict=False)]}
    }


FAULTS = [
    (queues({"capability": {"gpus/H200": 1}}), "no GPU model H200"),
    (queues({"capability": {"gpus/A100": 1}}), "gpus/A100 is ambiguous"),
    (queues({"capability": {"nvidia.com/gpus": 1}}), "did you mean nvidia.com/gpu?"),
    (
        queues({"guarantee": {"gpus": 20}}, {"guarantee": {GPU: 5}}),
        "25 gpus are guaranteed, and the nodes have 24",
    ),
    (
        queues({"guarantee": {"gpus/H100": 5}}, {"guarantee": {"gpus/HBM3": 4}}),
        "the nodes have 8 gpus/NVIDIA-H100",
    ),
    (
        queues({"capability": {"gpus": 4}}, {"parent": "a"}, {"parent": "b", "guarantee": {"gpus/H100": 5}}),
        "5 gpus are guaranteed in it, and its capability is 4",
    ),
    (queues({"parent": "nope"}), "no queue nope"),
    ({"scheduling": {"nodeSelector": {"pool": "x"}}}, "has these labels"),
    ({"scheduling": {"namespaces": {"mll": {}}}}, "no namespace mll"),
    ({"scheduling": {"namespaces": {"ml": {"allowedQueues": ["x"]}}}}, "no queue x"),
    ({"scheduling": {"budgets": [{"queue": "x", "gpuHours": 1}]}}, "no queue x"),
    ({"scheduling": {"budgets": [{"user": "anne", "gpuHours": 1}]}}, "did you mean ann?"),
    ({"billing": {"prices": [{"pool": "x", "gpuHour": 1}]}}, "no pool x"),
    ({"billing": {"teams": [{"name": "t", "namespaces": ["x"]}]}}, "no namespace x"),
]


def invoke(tmp_path, config, *arguments):
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = ["-o", "json", "--config", tmp_path / "config.json"]
    result = CliRunner().invoke(slotstream, list(map(str, (*arguments, *options))))
    return result.exit_code, [row["detail"] for row in json.loads(result.stdout)]


def test_settings_are_held_against_the_history(warehouse, data_folder, tmp_path):
    running = bound(pod("p", labels={"slotstream/user": "ann"}), "n0", "08:00")
    warehouse.store(Scenario(NODES, running).records)
    command = ("config", "check", "--data", data_folder)
    assert invoke(tmp_path, {"scheduling": SOUND}, *command) == (0, [])
    for config, expected in FAULTS:
        status, [detail] = invoke(tmp_path, config, *command)
        assert status == 1
        assert expected in detail


def test_check_doctor_and_run_agree_on_a_live_cluster(kube, tmp_path, caplog):
    kube.install(*volcano_definitions())
    kube.create(NODES[0])
    kube.create(queue("a", weight=5, guarantee={"resource": {GPU: "500"}}))
    config = queues({"weight": 2, "capability": {"gpus/H100": 4}})
    expected = [
        "500 gpus are guaranteed, and the nodes have 8 gpus",
        "its Queue object overrides the configured weight",
    ]
    options = ("--kubeconfig", kube.kubeconfig, "--data", tmp_path / "none")
    assert invoke(tmp_path, config, "config", "check", *options) == (1, expected)
    status, details = invoke(tmp_path, config, "doctor", *options)
    assert status == 1
    assert [each.partition(": ")[2] for each in details[-2:]] == expected

    async def log_once():
        async with KubeClient(kube.kubeconfig) as client, asyncio.timeout(30):
            settings = read_yaml(tmp_path / "config.json", Settings)
            task = asyncio.create_task(log_config_problems(client, "test", LiveSettings(settings)))
            while expected[1] not in caplog.text and not task.done():
                await asyncio.wait([task], timeout=0.02)
            task.cancel()

    asyncio.run(log_once())
    assert all(each in caplog.text for each in expected)
