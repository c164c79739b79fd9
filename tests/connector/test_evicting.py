from streams.messages.frames import EvictResult
from tests.support.connector import connected, on
from tests.support.servers.kubernetes import disruption_budget, events_of
from tools.stack.manifests import pod


def running_pod(kube, name, **labels):
    created = kube.create(pod(name, labels=labels, nodeName="n"))
    ready = {"type": "Ready", "status": "True"}
    return kube.patch(created, {"status": {"phase": "Running", "conditions": [ready]}}, "status")


def is_leaving(kube, victim):
    return "deletionTimestamp" in kube.get(victim)["metadata"]


async def test_evicts_gracefully_and_says_for_whom(kube):
    a, b = running_pod(kube, "a"), running_pod(kube, "b", app="db")
    disruption_budget(kube, {"app": "db"}, allowed=1)
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.preempt(on("n", a), on("n", b))
        said = await stream.until(lambda: events_of(kube, b, "Preempted"))
        await stream.settled()
    assert said == ["Evicted from n for lab/urgent: priority"]
    assert (is_leaving(kube, a), is_leaving(kube, b), stream.events(EvictResult)) == (True, True, [])


async def test_a_budget_that_protects_one_victim_spares_the_whole_gang(kube):
    a, b = running_pod(kube, "a"), running_pod(kube, "b", app="db")
    disruption_budget(kube, {"app": "db"}, allowed=0)
    async with connected(kube.kubeconfig, "bind") as stream:
        decision = stream.preempt(on("n", a), on("n", b))
        (result,) = await stream.until(lambda: stream.events(EvictResult))
    messages = {refusal.uid: refusal.message for refusal in result.refused}
    assert result.decision == decision.id
    assert "disruption budget" in messages[b["metadata"]["uid"]]
    assert "not tried" in messages[a["metadata"]["uid"]]
    assert not is_leaving(kube, a) and not is_leaving(kube, b)


async def test_a_victim_that_is_gone_counts_as_evicted_and_its_namesake_is_spared(kube):
    gone, replaced = running_pod(kube, "gone"), running_pod(kube, "replaced")
    kube.delete(gone)
    kube.delete(replaced)
    namesake = running_pod(kube, "replaced")
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.preempt(on("n", gone), on("n", replaced))
        await stream.settled()
        assert stream.count("evictions", result="evicted") == 2
    assert (stream.events(EvictResult), is_leaving(kube, namesake)) == ([], False)
