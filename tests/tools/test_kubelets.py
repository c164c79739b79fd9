from streams.connector import KubeClient
from tests.support.connector import eventually, running
from tests.support.servers.kubernetes import scheduled_condition
from tools.stack.kubelets import EXIT_CODE, SECONDS, Kubelets
from tools.stack.manifests import pod


async def test_bound_pods_run_finish_and_go_when_deleted(kube, caplog):
    marks = {
        "brief": {SECONDS: "0.1"},
        "failing": {SECONDS: "0", EXIT_CODE: "137"},
        "endless": {},
        "typo": {SECONDS: "soon"},
    }
    unbound = kube.create(pod("unbound"))
    pods = [kube.create(pod(name, annotations=marks[name], nodeName="n")) for name in marks]
    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
        expected = ["Succeeded", "Failed", "Running", "Running"]
        await eventually(lambda: [kube.get(each)["status"]["phase"] for each in pods] == expected)
        kube.delete(pods[2], grace_seconds=600)
        await eventually(lambda: kube.get(pods[2]) is None)
    ended = kube.get(pods[1])["status"]["containerStatuses"][0]["state"]["terminated"]
    assert ended["exitCode"] == 137 and ended["finishedAt"] >= ended["startedAt"]
    assert (kube.get(unbound)["status"]["phase"], scheduled_condition(kube, unbound)) == ("Pending", {})
    assert "'soon', which is not a number" in caplog.text


async def test_finished_pods_are_deleted_if_asked(kube):
    brief = kube.create(pod("brief", annotations={SECONDS: "0"}, nodeName="n"))
    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client, keep_finished=0).run()):
        await eventually(lambda: kube.get(brief) is None)
