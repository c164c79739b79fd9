"""Each control through the command line, under the chart's roles, on kube-apiserver and with or without Kafka."""

import asyncio
import json

import pytest

from streams.connector import ApiError, KubeClient
from streams.errors import InvalidInputError
from tests.support.connector import running
from tests.support.servers.helm import of_kind, rendered
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import node_of, restricted_kubeconfig, scheduled_condition
from tools.stack.kubelets import Kubelets
from tools.stack.manifests import VOLCANO, gang, manifest, node, pod, volcano_definitions

QUICK = {"kubernetes": {"leaseDuration": "3s"}, "kafka": {"sessionTimeout": "3s"}}


@pytest.fixture(scope="module")
def people(kubernetes_server, tmp_path_factory):
    """By role, the options of someone who has only that one."""
    folder = tmp_path_factory.mktemp("people")
    rules = {
        each["metadata"]["name"].split(".")[-1]: each["rules"]
        for each in of_kind(rendered(mode="bind"), "ClusterRole")
    }
    return {
        role: ("--kubeconfig", restricted_kubeconfig(kubernetes_server, folder / role, rules[role]))
        for role in ("hold", "bump", "maintain")
    }


@pytest.fixture(params=["embedded", "kafka"])
def start(request, kube, data_folder, tmp_path):
    """Starts slotstream, and returns the process that schedules."""
    watching = ["--kubeconfig", kube.kubeconfig, "--mode", "bind"]
    if request.param == "kafka":
        kafka = request.getfixturevalue("kafka")
        kafka.start("connector", "--role", "connector", *watching, **QUICK)
        kafka.start("sink", "--role", "sink", "--data", data_folder, **QUICK)
        yield kafka.start("worker", "--role", "worker", **QUICK)
        return
    (tmp_path / "config.json").write_text(json.dumps(QUICK))
    with Running(
        "run", [*watching, "--data", data_folder, "--config", tmp_path / "config.json"], tmp_path
    ) as process:
        yield process


async def test_each_control_needs_its_role_and_survives_a_kill(kube, people, start, cli, data_folder):
    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
        await asyncio.to_thread(use_the_controls, kube, people, start, cli, data_folder)


def use_the_controls(kube, people, worker, cli, data_folder):
    def use(role, *command):
        for other in people.keys() - {role}:
            with pytest.raises(ApiError, match=r"403.*forbidden"):
                cli(*command, *people[other])
        [done] = json.loads(cli(*command, *people[role], "-o", "json"))
        assert done["author"].startswith("system:serviceaccount:default:user-")
        return f"by {done['author']}: {done['reason']}"

    def told(text, *command):
        worker.wait_until(lambda: text in cli(*command, "--data", data_folder), text)

    for name in "ab":
        kube.create(node(name))
    first, *members = (
        kube.create(pod("first", 8, nodeName="a")),
        *map(kube.create, gang("train", 2, gpus=4, nodeName="b")),
    )
    held, older, bumped = (kube.create(pod(name, 8)) for name in ("held", "older", "bumped"))
    hold = use("hold", "job", "hold", "default/held", "--reason", "wrong data")
    bump = use("bump", "job", "bump", "default/bumped", "--reason", "deadline")
    plan = use(
        "maintain", "node", "maintain", "b", "--at", "2100-01-01T00:00:00Z", "--for", "1h", "--reason", "fans"
    )
    worker.wait_until(lambda: scheduled_condition(kube, held).get("reason") == "Held")
    told(plan, "events", "default/train")

    worker.kill()
    kube.delete(first)
    worker.start()
    worker.wait_until(lambda: node_of(kube, bumped) == "a")
    now = use("maintain", "node", "maintain", "b", "--at", "now", "--for", "1h", "--reason", "fire")
    worker.wait_until(lambda: not any(map(kube.get, members)))
    told(f"Maintenance (planned {now})", "explain", "default/train")
    assert (node_of(kube, held), node_of(kube, older)) == (None, None)

    use("maintain", "node", "maintain", "b", "--cancel")
    worker.wait_until(lambda: node_of(kube, older) == "b")
    kube.request(
        "POST", f"{kube.path(older)}/eviction", manifest("policy/v1", "Eviction", "older", "default")
    )
    told("evicted from outside", "explain", "default/older")
    assert node_of(kube, held) is None
    release = use("hold", "job", "release", "default/held", "--reason", "mended")
    worker.wait_until(lambda: node_of(kube, held))
    told(release, "explain", "default/held")
    assert cli("explain", "default/held", "--data", data_folder).count(hold) == 1
    assert cli("explain", "default/bumped", "--data", data_folder).count(bump) == 1
    assert "drained" not in cli("events", "default/train", "--data", data_folder)


def test_a_hold_goes_on_the_topmost_object_and_a_release_clears_its_copies(kube, people, cli):
    kube.install(*volcano_definitions())
    spec = {"template": {"spec": pod("any")["spec"]}}
    job = kube.create(manifest("batch/v1", "Job", "batch", "default", spec=spec))
    group = kube.create(manifest(VOLCANO, "PodGroup", "group", "default", spec={"minMember": 1}))
    member = kube.create(
        pod("member", annotations={"scheduling.k8s.io/group-name": "group", "slotstream/hold": "copy"})
    )

    def holds():
        return [
            kube.get(each)["metadata"].get("annotations", {}).get("slotstream/hold")
            for each in (job, group, member)
        ]

    for name in "batch", "group":
        cli("job", "hold", name, "--reason", name, *people["hold"])
    assert holds() == ["batch", "group", "copy"]
    cli("job", "release", "group", "-n", "default", *people["hold"])
    assert holds() == ["batch", None, None]


MISTAKES = {
    "job hold default/absent": "no job default/absent",
    "job hold default/running": "has started",
    "job release default/running": "is not held",
    "job bump default/running --cancel": "has not been bumped",
    "node maintain n --at 2020-01-01T00:00:00Z --for 9999d": "has passed",
    "node maintain n --at now --for 0": "above 0",
    "node maintain n --at 09:00 --for 1h": "RFC 3339",
    "node maintain n absent --at now --for 1h": "not found",
    "node maintain n --cancel": "no maintenance is planned",
}


def test_a_mistake_changes_nothing(kube, cli):
    made = [kube.create(node("n")), kube.create(pod("running", nodeName="n"))]
    for command, cause in MISTAKES.items():
        with pytest.raises((InvalidInputError, ApiError), match=cause):
            cli(*command.split(), "--kubeconfig", kube.kubeconfig)
    assert [kube.get(each) for each in made] == made
