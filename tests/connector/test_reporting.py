import asyncio
from functools import partial

import pytest
import yaml

from streams.connector.execute import report_queue, status_writer
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, WaitingPod
from tests.support.connector import CLUSTER, connected, on
from tests.support.servers.kubernetes import definition, events_of, scheduled_condition
from tests.support.servers.proxy import binding, status
from tools.stack.manifests import VOLCANO, manifest, pod, volcano_definitions

PLUGINS = "scheduling.x-k8s.io/v1alpha1"
OLDER = ("scheduling.sigs.dev/v1alpha2", "scheduling.incubator.k8s.io/v1alpha1")


def tell_pod(stream, waiting, message, nominated=""):
    pods = [WaitingPod(waiting["metadata"]["name"], waiting["metadata"]["uid"], nominated)]
    stream.connector.handle(
        PodsStatus(
            cluster=CLUSTER,
            epoch=stream.epoch,
            namespace="default",
            pods=pods,
            reason="Unschedulable",
            message=message,
        )
    )


def tell_group(stream, group, phase, running=0, succeeded=0, failed=0, **fields):
    names = {key: group["metadata"][key] for key in ("namespace", "name", "uid")}
    counts = {"running": running, "succeeded": succeeded, "failed": failed}
    kind = f"PodGroup.{group['apiVersion'].partition('/')[0]}"
    stream.connector.handle(
        GroupStatus(cluster=CLUSTER, epoch=stream.epoch, kind=kind, phase=phase, **names, **counts, **fields)
    )


def tell_queue(stream, groups, allocated):
    fields = {"name": "lab", "state": "Open", "groups": groups, "allocated": allocated}
    kind = "Queue.scheduling.volcano.sh"
    stream.connector.handle(QueueStatus(cluster=CLUSTER, epoch=stream.epoch, kind=kind, **fields))


async def status_of(stream, kube, created, **expected):
    await stream.until(lambda: expected.items() <= kube.get(created).get("status", {}).items())
    return kube.get(created)["status"]


def status_write(request):
    return request.method == "PUT" and request.path.endswith("/status")


async def test_a_waiting_pod_gets_its_latest_reason_once(kube, proxy):
    a = kube.create(pod("a"))
    async with connected(proxy.kubeconfig, "bind") as stream:
        for message in ("superseded", "2 GPUs short"):
            tell_pod(stream, a, message, nominated="n1")
        await status_of(stream, kube, a, nominatedNodeName="n1")
        tell_pod(stream, a, "2 GPUs short", nominated="n1")
        await stream.until(lambda: stream.count("reports", kind="Pod", result="unchanged"))
        assert await stream.until(lambda: events_of(kube, a, "FailedScheduling")) == ["2 GPUs short"]
        assert len(proxy.seen(status_write)) == 1
        tell_pod(stream, a, "2 GPUs short")
        await stream.until(lambda: "nominatedNodeName" not in kube.get(a)["status"])
    expected = {"status": "False", "reason": "Unschedulable", "message": "2 GPUs short"}
    assert expected.items() <= scheduled_condition(kube, a).items()


async def test_a_pod_that_is_bound_between_the_read_and_the_write_is_left_alone(kube, proxy):
    async def bind_first(request):
        kube.request("POST", f"{kube.path(a)}/binding", manifest("v1", "Binding", "a", target={"name": "n"}))
        return await proxy.forward(request)

    a = kube.create(pod("a"))
    proxy.fail(status_write, bind_first)
    async with connected(proxy.kubeconfig, "bind") as stream:
        tell_pod(stream, a, "no room")
        await stream.until(lambda: stream.count("reports", kind="Pod", result="unchanged"))
    assert scheduled_condition(kube, a)["status"] == "True"
    assert not events_of(kube, a, "FailedScheduling")


async def test_reports_wait_for_binds_and_survive_a_failed_write(kube, proxy, monkeypatch):
    async def slowly(request):
        tell_pod(stream, b, "no room")
        await asyncio.sleep(0.3)
        during.extend(proxy.seen(status_write))
        return await proxy.forward(request)

    monkeypatch.setattr(report_queue, "_MAX_DEFERRAL_SECONDS", 60)
    a, b, during = kube.create(pod("a")), kube.create(pod("b")), []
    proxy.fail(binding, slowly)
    proxy.fail(status_write, status(503))
    async with connected(proxy.kubeconfig, "bind", write_events=False) as stream:
        stream.place(on("n", a))
        await stream.until(lambda: scheduled_condition(kube, b))
    assert (during, kube.items("v1", "Event")) == ([], [])


async def test_scheduled_events_keep_up_with_bindings_whatever_the_limit_on_statuses(kube):
    bound = [kube.create(pod(f"bound-{index}")) for index in range(12)]
    waiting = [kube.create(pod(f"waiting-{index}")) for index in range(12)]
    async with connected(kube.kubeconfig, "bind", status_writes_per_second=1) as stream:
        for each in waiting:
            tell_pod(stream, each, "no room")
        stream.place(*(on("n", each) for each in bound))
        await stream.until(lambda: stream.count("reports", kind="Event", result="written") >= len(bound))
        assert stream.count("reports", kind="Pod", result="written") < len(waiting)
    assert all(len(events_of(kube, each, "Scheduled")) == 1 for each in bound)


async def test_a_full_backlog_loses_its_oldest(kube, monkeypatch):
    monkeypatch.setitem(status_writer._CAPACITY, "Pod", 1)
    old, new = kube.create(pod("old")), kube.create(pod("new"))
    async with connected(kube.kubeconfig, "bind") as stream:
        tell_pod(stream, old, "no room")
        tell_pod(stream, new, "no room")
        await stream.until(lambda: scheduled_condition(kube, new))
        assert stream.count("reports", kind="Pod", result="dropped") == 1
    assert not scheduled_condition(kube, old)


async def test_every_podgroup_api_is_watched_and_written_in_its_own_terms(kube):
    older = [definition(OLDER[0], "PodGroup", status=True), definition(OLDER[1], "PodGroup")]
    kube.install(*volcano_definitions(), *older, definition(PLUGINS, "PodGroup", status=True))
    made = [manifest(api, "PodGroup", "train", spec={"minMember": 2}) for api in (VOLCANO, PLUGINS, *OLDER)]
    groups = await asyncio.gather(*(asyncio.to_thread(kube.create, each) for each in made))
    async with connected(kube.kubeconfig, "bind") as stream:
        for group, phase in zip(groups, ("Inqueue", "Scheduling", "Inqueue", "Inqueue"), strict=True):
            (seen,) = stream.objects(f"PodGroup.{group['apiVersion'].partition('/')[0]}")
            assert seen["spec"] == {"minMember": 2}
            tell_group(stream, group, "Inqueue", reason="NotEnoughResources", message="4 GPUs short")
            await status_of(stream, kube, group, phase=phase)
        (condition,) = kube.get(groups[0])["status"]["conditions"]
        assert (condition["type"], condition["message"]) == ("Unschedulable", "4 GPUs short")
        for group, phase in zip(groups, ("Completed", "Failed", "Running", "Running"), strict=True):
            tell_group(stream, group, "Completed", succeeded=1, failed=1)
            await status_of(stream, kube, group, phase=phase, succeeded=1, failed=1)
        assert [each["type"] for each in kube.get(groups[0])["status"]["conditions"]] == ["Scheduled"]
        tell_group(stream, groups[1], "Completed", succeeded=2, failed=1)
        await status_of(stream, kube, groups[1], phase="Finished")


async def test_a_queues_status_is_replaced_not_merged(kube):
    kube.install(*volcano_definitions())
    queue = kube.create(manifest(VOLCANO, "Queue", "lab", spec={"weight": 2}))
    async with connected(kube.kubeconfig, "bind") as stream:
        tell_queue(stream, {"pending": 1}, {"cpu": "2", "nvidia.com/gpu": "8"})
        await status_of(stream, kube, queue, pending=1)
        tell_queue(stream, {"running": 1}, {"cpu": "1"})
        written = await status_of(stream, kube, queue, running=1)
    assert written == {"running": 1, "allocated": {"cpu": "1"}}


@pytest.fixture
def volcanos_own_crds(kube, shared_data):
    names = [each["metadata"]["name"] for each in volcano_definitions()]
    kube.uninstall(*names)
    files = sorted(shared_data.glob("manifests/crds/scheduling.volcano.sh_*.yaml"))
    kube.install(*(yaml.safe_load(file.read_bytes()) for file in files))
    yield
    kube.uninstall(*names)


async def test_volcanos_own_crds_keep_all_that_is_written(kube, volcanos_own_crds):
    made = [manifest(VOLCANO, kind, "lab", spec={}) for kind in ("PodGroup", "Queue")]
    group, queue = await asyncio.gather(*(asyncio.to_thread(kube.create, each) for each in made))
    async with connected(kube.kubeconfig, "bind") as stream:
        for result in ("written", "unchanged"):
            tell_group(
                stream, group, "Inqueue", failed=1, reason="NotEnoughResources", message="4 GPUs short"
            )
            tell_queue(stream, {"inqueue": 1}, {"cpu": "1500m"})
            for kind in ("PodGroup", "Queue"):
                await stream.until(partial(stream.count, "reports", kind=kind, result=result))
    assert kube.get(group)["status"]["conditions"][0]["message"] == "4 GPUs short"
    assert kube.get(queue)["status"]["allocated"] == {"cpu": "1500m"}
