from streams.connector.execute.volcano_queues import VOLCANO_QUEUE
from streams.messages.controls import QueueStatus, ResumeJob
from streams.messages.events import Suspension
from streams.messages.frames import EvictResult
from tests.connector.test_evicting import is_leaving, running_pod
from tests.support.connector import CLUSTER, connected, on
from tests.support.servers.kubernetes import definition, disruption_budget
from tools.stack.manifests import manifest, volcano_definitions

JOB_SETS, VOLCANO = "jobset.x-k8s.io/v1alpha2", "scheduling.volcano.sh/v1beta1"


def reference(job):
    return Suspension("JobSet.jobset.x-k8s.io", job["metadata"]["name"], job["metadata"]["uid"])


async def test_only_our_own_suspensions_are_undone_and_a_budget_forbids_one(kube):
    kube.install(definition(JOB_SETS, "JobSet"))
    ours, users, guarded = (
        kube.create(manifest(JOB_SETS, "JobSet", name, spec={"suspend": name == "users"}))
        for name in ("ours", "users", "guarded")
    )
    a, b = running_pod(kube, "a"), running_pod(kube, "b", app="db")
    disruption_budget(kube, {"app": "db"}, allowed=0)

    def suspended():
        return [kube.get(job)["spec"]["suspend"] for job in (ours, users, guarded)]

    async with connected(kube.kubeconfig, "bind") as stream:
        for job, victim in ((ours, a), (users, a), (guarded, b)):
            refused = stream.preempt(on("n", victim), suspend=reference(job))
        await stream.settled()
        assert (suspended(), is_leaving(kube, a)) == ([True, True, False], False)
        assert [each.decision for each in stream.events(EvictResult)] == [refused.id]

        for job in (users, ours):
            request = ResumeJob(cluster=CLUSTER, epoch=stream.epoch, namespace="default", job=reference(job))
            stream.connector.handle(request)
        await stream.until(
            lambda: all(stream.count("reports", kind="Job", result=r) for r in ("written", "unchanged"))
        )
    assert suspended() == [False, True, False]
    assert not kube.get(ours)["metadata"].get("annotations")


async def test_volcanos_controller_gets_its_queues_and_the_state_of_each(kube):
    jobs = definition("batch.volcano.sh/v1alpha1", "Job")
    kube.install(*volcano_definitions(), jobs)
    queue = kube.create(manifest(VOLCANO, "Queue", "lab", spec={"weight": 2}))
    path = f"{kube.path(queue)}/status?fieldManager=slotstream"
    kube.request("PUT", path, queue | {"status": {"state": "Open"}})
    try:
        async with connected(kube.kubeconfig, "bind") as stream:
            fields = {"name": "lab", "state": "Open", "groups": {"running": 1}, "allocated": {}}
            stream.connector.handle(
                QueueStatus(cluster=CLUSTER, epoch=stream.epoch, kind=VOLCANO_QUEUE, **fields)
            )
            await stream.until(lambda: kube.get(queue)["status"].get("running"))
    finally:
        kube.uninstall(jobs["metadata"]["name"])
    assert {each["metadata"]["name"] for each in kube.items(VOLCANO, "Queue")} == {"root", "default", "lab"}
    assert "f:state" not in str(kube.get(queue)["metadata"]["managedFields"])
