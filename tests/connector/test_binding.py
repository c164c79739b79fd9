import asyncio

import pytest

from streams.connector.client.clock import local_time
from streams.kubetypes.storage import SELECTED_NODE
from streams.messages.controls import Epoch
from streams.messages.frames import Acknowledged, BindResult, ListEnd, Synced
from streams.timestamps import format_time
from tests.support.connector import CLUSTER, connected, on
from tests.support.servers.kubernetes import events_of, node_of, refuse_bindings
from tests.support.servers.proxy import binding, status
from tools.stack.manifests import gang, manifest, pod


def claim(kube, name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return kube.create(manifest("v1", "PersistentVolumeClaim", name, spec=spec))


def selected_node(kube, claimed):
    return kube.get(claimed)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def refusals(stream):
    return {
        refusal.uid: refusal.message for result in stream.events(BindResult) for refusal in result.refused
    }


def uid(created):
    return created["metadata"]["uid"]


async def test_binds_a_gang_with_its_annotations_and_says_nothing_of_success(kube):
    a, b = map(kube.create, gang("train", 2))
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n1", a, annotations={"card": "3"}), on("n2", b))
        assert await stream.until(lambda: events_of(kube, b, "Scheduled")) == [
            "Successfully assigned default/train-1 to n2"
        ]
        await stream.settled()
    assert (node_of(kube, a), node_of(kube, b), stream.events(BindResult)) == ("n1", "n2", [])
    assert kube.get(a)["metadata"]["annotations"]["card"] == "3"


async def test_already_on_that_node_is_success_but_another_node_or_a_namesake_is_not(kube):
    same, other = (kube.create(pod(name, nodeName="n1")) for name in ("same", "other"))
    replaced = kube.create(pod("replaced"))
    kube.delete(replaced)
    namesake = kube.create(pod("replaced"))
    async with connected(kube.kubeconfig, "bind") as stream:
        for placement in (on("n1", same), on("n2", other), on("n1", replaced)):
            stream.place(placement)
        await stream.until(lambda: stream.count("binds", result="bound") and len(refusals(stream)) == 2)
    assert "already assigned" in refusals(stream)[uid(other)]
    assert "UID" in refusals(stream)[uid(replaced)]
    assert node_of(kube, namesake) is None


async def test_a_refusal_stops_the_untried_members_and_a_repeat_of_the_decision_is_ignored(kube):
    a, b, c = map(kube.create, gang("picky", 3))
    refuse_bindings(kube, b)
    async with connected(kube.kubeconfig, "bind", concurrent_binds=1) as stream:
        decision = stream.place(on("n", a), on("n", b), on("n", c))
        await stream.until(lambda: refusals(stream))
        stream.connector.handle(decision)
        await stream.settled()
    assert [node_of(kube, each) for each in (a, b, c)] == ["n", None, None]
    assert [(result.decision, result.expired) for result in stream.events(BindResult)] == [
        (decision.id, False)
    ]
    assert "not on my watch" in refusals(stream)[uid(b)] and "not tried" in refusals(stream)[uid(c)]


async def test_acts_only_for_its_own_cluster_and_acknowledged_epoch(kube):
    a = kube.create(pod("a"))
    async with connected(kube.kubeconfig, "bind") as stream:
        await stream.begin("second")
        for repeated in "second", "first":
            stream.connector.handle(Epoch(cluster=CLUSTER, epoch=repeated))
        for foreign in ({"epoch": "first"}, {"epoch": ""}, {"cluster": "other"}, {"mode": "shadow"}):
            stream.place(on("n", a), **foreign)
        stream.place(on("n", kube.create(pod("b"))))
        await stream.until(lambda: stream.count("binds", result="bound"))
        await stream.begin("third")
    assert (node_of(kube, a), stream.events(BindResult)) == (None, [])
    order = stream.events(Acknowledged | Synced | ListEnd)
    order = [event.kind if isinstance(event, ListEnd) else event for event in order]
    order = [event for event in order if event == "Pod" or not isinstance(event, str)]
    later = [step for epoch in ("second", "third") for step in (Acknowledged(epoch), Synced(epoch))]
    assert order == [Acknowledged("first"), "Pod", Synced("first"), *later]


@pytest.mark.parametrize("mode", ["observe", "shadow"])
async def test_other_modes_never_write(kube, proxy, mode):
    a = kube.create(pod("a"))
    async with connected(proxy.kubeconfig, mode) as stream:
        stream.epoch = "first"
        stream.connector.handle(Epoch(cluster=CLUSTER, epoch="first"))
        stream.place(on("n", a))
        stream.preempt(on("n", a))
        kube.create(pod("later"))
        await stream.until(lambda: "later" in stream.names("Pod"))
    assert {request.method for request in proxy.requests} == {"GET"}


async def test_a_lost_answer_is_no_failure_and_the_next_epoch_waits_for_it(kube, proxy):
    async def bind_and_hang_up(request):
        (await proxy.upstream(request)).release()
        stream.connector.handle(Epoch(cluster=CLUSTER, epoch="second"))
        await asyncio.sleep(0.2)
        assert Acknowledged("second") not in stream.events()
        request.transport.abort()
        return await status(200)(request)

    a, b = map(kube.create, gang("train", 2))
    proxy.fail(binding, bind_and_hang_up)
    proxy.fail(binding, status(429), times=2)
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(on("n", a), on("n", b))
        await stream.until(lambda: Acknowledged("second") in stream.events())
        assert stream.count("binds", result="bound") == 2
    assert (node_of(kube, a), node_of(kube, b), stream.events(BindResult)) == ("n", "n", [])


async def test_a_server_that_always_fails_one_binding_blocks_no_other(kube, proxy):
    a, b = kube.create(pod("a")), kube.create(pod("b"))
    proxy.fail(lambda request: request.path.endswith("/a/binding"), status(500), times=100)
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(on("n", a))
        stream.place(on("n", b))
        await stream.until(lambda: node_of(kube, b))
        assert await stream.until(lambda: refusals(stream)) == {uid(a): "fault 500"}


async def test_a_decision_expires_only_before_its_first_bind(kube, proxy):
    async def slowly(request):
        await stream.until(lambda: local_time() > expires)
        return await proxy.forward(request)

    a, b, late = (kube.create(pod(name)) for name in ("a", "b", "late"))
    proxy.fail(binding, slowly)
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        expires = local_time() + 1000
        stream.place(on("n", a), on("n", b), expires=format_time(expires))
        await stream.until(lambda: proxy.seen(binding))
        stream.place(on("n", late), expires=format_time(expires))
        (result,) = await stream.until(lambda: stream.events(BindResult))
    assert [node_of(kube, each) for each in (a, b, late)] == ["n", "n", None]
    assert (result.expired, list(refusals(stream))) == (True, [uid(late)])


async def test_stopping_finishes_a_gang_that_has_begun(kube, proxy):
    members = [kube.create(each) for each in gang("train", 10)]
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(*(on("n", each) for each in members))
        await stream.until(lambda: proxy.seen(binding))
    assert {node_of(kube, each) for each in members} == {"n"}


async def test_no_member_is_bound_until_every_claim_is(kube):
    a, b = map(kube.create, gang("train", 2))
    scratch = claim(kube, "scratch")
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n1", a), on("n2", b, claims=["scratch"]))
        assert await stream.until(lambda: selected_node(kube, scratch)) == "n2"
        await asyncio.sleep(0.6)
        assert (node_of(kube, a), node_of(kube, b)) == (None, None)
        kube.patch(scratch, {"status": {"phase": "Bound"}}, "status")
        await stream.until(lambda: node_of(kube, a) and node_of(kube, b))


async def test_a_claim_that_is_not_provisioned_fails_the_whole_gang(kube):
    pods = {name: kube.create(pod(name)) for name in ("slow", "mate", "rejected", "taken", "gone")}
    claims = {name: claim(kube, name) for name in ("slow", "rejected", "taken")}
    kube.patch(claims["taken"], {"metadata": {"annotations": {SELECTED_NODE: "elsewhere"}}})
    async with connected(kube.kubeconfig, "bind", volume_timeout="3s") as stream:
        stream.place(on("n", pods["slow"], claims=["slow"]), on("n", pods["mate"]))
        for name in ("rejected", "taken", "gone"):
            stream.place(on("n", pods[name], claims=[name]))
        await stream.until(lambda: selected_node(kube, claims["rejected"]))
        kube.patch(claims["rejected"], {"metadata": {"annotations": {SELECTED_NODE: None}}})
        await stream.until(lambda: len(refusals(stream)) == len(pods))
    causes = {
        "slow": "within 3 s",
        "mate": "within 3 s",
        "rejected": "could not",
        "taken": "another node",
        "gone": "deleted",
    }
    assert all(cause in refusals(stream)[uid(pods[name])] for name, cause in causes.items())
    assert not any(node_of(kube, each) for each in pods.values())


async def test_a_new_epoch_does_not_wait_for_volumes(kube):
    a, scratch = kube.create(pod("a")), claim(kube, "scratch")
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n", a, claims=["scratch"]))
        await stream.until(lambda: selected_node(kube, scratch))
        await stream.begin("second")
    result, acknowledged = stream.events(BindResult | Acknowledged)[1:]
    assert (result.expired, acknowledged, node_of(kube, a)) == (True, Acknowledged("second"), None)
