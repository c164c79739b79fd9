"""A move on a real API server, where Kubernetes' own ReplicaSet controller makes the replacement."""

import json

from streams.connector import KubeClient
from tests.support.connector import eventually, running
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import node_of
from tools.stack.kubelets import Kubelets
from tools.stack.manifests import manifest, node, pod

SCHEDULING = {
    "actions": ["enqueue", "allocate", "defragment", "reserve"],
    "minRunTime": "0",
    "defragment": {"after": "1s", "restartTime": "1s"},
}


def service(name, gpus):
    labels = {"app": name}
    member = pod(name, gpus, restartPolicy="Always")
    metadata = {"labels": labels, "annotations": {"slotstream/movable": "true"}}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": member["spec"]}}
    return manifest("apps/v1", "ReplicaSet", name, "default", spec=spec)


def running_on(kube):
    pods = [each for each in kube.items("v1", "Pod") if each["status"]["phase"] == "Running"]
    return {each["metadata"]["labels"]["app"]: each["spec"]["nodeName"] for each in pods}


async def test_a_service_is_moved_so_that_a_whole_node_job_starts(kube, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"scheduling": SCHEDULING}))
    options = ["--kubeconfig", kube.kubeconfig, "--config", tmp_path / "config.json"]
    with (
        kube.controller_manager(["replicaset"]),
        Running("scheduler", ["--mode", "bind", *options, "--data", tmp_path / "data"], tmp_path) as process,
    ):
        process.wait_until_ready()
        async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
            kube.create(node("a"))
            filler = kube.create(pod("filler", 7, labels={"app": "filler"}, nodeName="a"))
            kube.create(service("small", 1))
            await eventually(lambda: running_on(kube).get("small"))
            kube.create(node("b"))
            kube.create(service("wide", 6))
            await eventually(lambda: running_on(kube).get("wide"))
            kube.delete(filler)
            await eventually(lambda: running_on(kube) == {"small": "a", "wide": "b"})

            big = kube.create(pod("big", 8, labels={"app": "big"}))

            assert await eventually(lambda: node_of(kube, big)) == "a"
            await eventually(lambda: running_on(kube) == {"small": "b", "wide": "b", "big": "a"})

        def evictions():
            return json.loads(process.get("/api/v1/events?type=preempted")[1])

        (event,) = await eventually(evictions)
        assert (event["data"]["reason"], event["data"]["for"]) == ("Moved", "default/big")
        assert [victim["to"] for victim in event["data"]["victims"]] == ["b"]
