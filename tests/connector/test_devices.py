"""Claims are written and taken back on a real API server. The decisions are made here."""

import asyncio

import msgspec
import pytest

from streams.connector.client.clock import local_time, timestamp
from streams.connector.execute.devices.manifests import FINALIZER
from streams.messages.base import encode
from streams.messages.events import ClaimAllocation
from streams.messages.frames import BindResult
from streams.timestamps import format_time
from tests.connector.test_binding import refusals, uid
from tests.support.connector import connected, eventually, on
from tests.support.servers.helm import installed
from tests.support.servers.kubernetes import node_of, refuse_bindings
from tests.support.servers.proxy import binding, hang_up, silence, status
from tools.stack.control_plane import CLAIM_CONTROLLER
from tools.stack.devices import DRA, DRIVER, claim, claiming, device_class
from tools.stack.manifests import GPU, gang, pod

ON_N = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]}
CONDITIONS = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}


def opaque(word):
    return {"opaque": {"driver": DRIVER, "parameters": {"secret": f"opaque-{word}"}}}


@pytest.fixture(autouse=True)
def _class(kube):
    kube.create(device_class(config=[opaque("class")], extendedResourceName=GPU))


def result(device, request="gpu", **fields):
    return {"request": request, "driver": DRIVER, "pool": "n", "device": device, **fields}


def given(claimed, *results):
    fields = {"name": claimed["metadata"]["name"], "uid": uid(claimed)}
    return decided(fields, results)


def extended(device):
    request = "container-0-request-2"
    asked = {"request": request, "container": "main", "resource": GPU, "deviceClass": DRIVER, "count": 1}
    return decided({"name": "", "uid": "", "extendedRequests": [asked]}, [result(device, request)])


def decided(fields, results):
    selector = ON_N if results else None
    return [msgspec.convert({**fields, "results": results, "nodeSelector": selector}, ClaimAllocation)]


def members(kube, size, name="train"):
    """A gang, a claim for each member, and the placements that give each its own device."""
    claims = [kube.create(claim(f"{name}-{index}")) for index in range(size)]
    pods = [kube.create(claiming(each, each["metadata"]["name"])) for each in gang(name, size, gpus=0)]
    placements = [
        on("n", pods[index], resource_claims=given(claims[index], result(f"gpu-{index}")))
        for index in range(size)
    ]
    return pods, claims, placements


def state(kube, claimed):
    """Its devices, its holders, and whether it has the finalizer."""
    found = kube.get(claimed)
    results = found["status"].get("allocation", {}).get("devices", {}).get("results", [])
    return (
        [each["device"] for each in results],
        sorted(each["name"] for each in found["status"].get("reservedFor", [])),
        FINALIZER in found["metadata"].get("finalizers", []),
    )


FREE = ([], [], False)


def is_write(request):
    return request.method != "GET" and ("resourceclaims" in request.path or request.path.endswith("/status"))


async def test_all_claims_are_written_before_the_first_binding(kube, proxy):
    pods, claims, placements = members(kube, 3)
    async with connected(proxy.kubeconfig, "bind") as stream:
        stream.place(*placements)
        await stream.until(lambda: all(node_of(kube, each) for each in pods))
        order = [binding(each) for each in proxy.seen(lambda each: binding(each) or is_write(each))]
        assert order == [False] * 6 + [True] * 3
        assert [state(kube, each) for each in claims] == [
            ([f"gpu-{i}"], [f"train-{i}"], True) for i in range(3)
        ]
        assert kube.get(claims[0])["status"]["allocation"]["nodeSelector"] == ON_N


async def test_configuration_reaches_the_allocation_and_no_frame_and_kubernetes_frees_the_claim(kube):
    """The parameters are stored with spaces, so the server refuses every patch of this claim."""
    ways = [{"name": name, "deviceClassName": DRIVER} for name in ("big", "small")]
    scopes = {"all": [], "parent": ["g"], "lost": ["g/big"], "won": ["g/small"]}
    config = [opaque(word) | {"requests": requests} for word, requests in scopes.items()]
    claimed = kube.create(claim("c", requests=[{"name": "g", "firstAvailable": ways}], config=config))
    a = kube.create(claiming(pod("a", gpus=0), "c"))
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n", a, resource_claims=given(claimed, result("gpu-0", "no-such-request"))))
        await stream.until(lambda: refusals(stream))
        assert "results[0].request" in refusals(stream)[uid(a)] and state(kube, claimed) == FREE
        stream.place(on("n", a, resource_claims=given(claimed, result("gpu-0", "g/small"))))
        await stream.until(lambda: node_of(kube, a))
        await stream.settled()
    assert kube.get(claimed)["status"]["allocation"]["devices"]["config"] == [
        {"source": "FromClass", "requests": ["g/small"], **opaque("class")},
        {"source": "FromClaim", **opaque("all")},
        {"source": "FromClaim", "requests": ["g"], **opaque("parent")},
        {"source": "FromClaim", "requests": ["g/small"], **opaque("won")},
    ]
    assert not any(b"opaque-" in encode(frame) for frame in stream.frames)
    with kube.controller_manager([CLAIM_CONTROLLER]):
        kube.delete(a)
        await eventually(lambda: state(kube, claimed) == FREE)


async def test_a_refused_member_loses_its_devices_before_the_engine_is_told(kube):
    pods, claims, placements = members(kube, 3)
    refuse_bindings(kube, pods[1])
    async with connected(kube.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(*placements)
        await stream.until(lambda: refusals(stream))
        assert [state(kube, each) for each in claims] == [(["gpu-0"], ["train-0"], True), FREE, FREE]


@pytest.mark.parametrize("change", ["deleted", "replaced", "terminating", "allocated", "class deleted"])
async def test_a_claim_that_has_changed_fails_the_gang_and_frees_the_others(kube, change):
    pods, claims, placements = members(kube, 2)
    if change == "terminating":
        kube.patch(claims[1], {"metadata": {"finalizers": [FINALIZER]}})
    if change == "allocated":
        kube.patch(
            claims[1], {"status": {"allocation": {"devices": {"results": [result("gpu-7")]}}}}, "status"
        )
    else:
        kube.delete(device_class() if change == "class deleted" else claims[1])
    if change == "replaced":
        kube.create(claim("train-1"))
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(*placements)
        await stream.until(lambda: len(refusals(stream)) == 2)
    assert state(kube, claims[0]) == FREE and not any(node_of(kube, each) for each in pods)
    if change in ("allocated", "replaced"):
        assert state(kube, claims[1])[:2] == (["gpu-7"] if change == "allocated" else [], [])


async def test_a_shared_claim_is_allocated_once_and_kept_for_its_bound_holders(kube):
    shared = kube.create(claim("shared"))
    a, b, late, refused, far = (
        kube.create(claiming(pod(name, gpus=0), "shared")) for name in ("a", "b", "late", "refused", "far")
    )
    refuse_bindings(kube, refused)
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(*(on("n", each, resource_claims=given(shared, result("gpu-0"))) for each in (a, b)))
        for node, each in (("n", late), ("n", refused), ("elsewhere", far)):
            stream.place(on(node, each, resource_claims=given(shared)))
        await stream.until(lambda: len(refusals(stream)) == 2 and stream.count("binds", result="bound") == 3)
        # A pod that is bound keeps its claim, though another Binding for it is refused.
        stream.place(on("elsewhere", a, resource_claims=given(shared)))
        await stream.until(lambda: uid(a) in refusals(stream))
    assert state(kube, shared) == (["gpu-0"], ["a", "b", "late"], True)


async def test_an_allocation_by_another_is_joined_and_left_however_its_configuration_is_spelt(kube):
    claimed = kube.create(claim("c"))
    config = [{"source": "FromClaim", "opaque": {"driver": DRIVER, "parameters": {"z": 1, "a": "<"}}}]
    allocation = {"devices": {"results": [result("gpu-0")], "config": config}}
    kube.request("PUT", f"{kube.path(claimed)}/status", claimed | {"status": {"allocation": allocation}})
    a = kube.create(claiming(pod("a", gpus=0), "c"))
    refuse_bindings(kube, a)
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n", a, resource_claims=given(claimed)))
        assert "not on my watch" in (await stream.until(lambda: refusals(stream)))[uid(a)]
    assert kube.get(claimed)["status"] == {"allocation": allocation}


async def test_an_expired_decision_writes_nothing(kube, proxy):
    _, _, placements = members(kube, 2)
    async with connected(proxy.kubeconfig, "bind") as stream:
        stream.place(*placements, expires=format_time(local_time() - 60_000))
        await stream.until(lambda: refusals(stream))
    assert stream.events(BindResult)[0].expired and not proxy.seen(is_write)


@pytest.mark.parametrize("outcome", ["Attached", "Broken", "timeout", "new epoch"])
async def test_a_gang_waits_for_binding_conditions(kube, outcome):
    pods, claims, placements = members(kube, 2)
    placements[1] = on("n", pods[1], resource_claims=given(claims[1], result("gpu-1", **CONDITIONS)))
    async with connected(
        kube.kubeconfig, "bind", device_timeout="1s" if outcome == "timeout" else "1m"
    ) as stream:
        stream.place(*placements)
        await stream.until(lambda: state(kube, claims[1])[0] or refusals(stream))
        await asyncio.sleep(0.3)
        assert not any(node_of(kube, each) for each in pods)
        if outcome == "new epoch":
            await stream.settled()
        elif outcome != "timeout":
            true = {"type": outcome, "status": "True", "reason": "Test", "lastTransitionTime": timestamp()}
            report = {
                "driver": DRIVER,
                "pool": "n",
                "device": "gpu-1",
                "conditions": [true | {"message": ""}],
            }
            kube.patch(claims[1], {"status": {"devices": [report]}}, "status")
        await stream.until(lambda: refusals(stream) or all(node_of(kube, each) for each in pods))
    causes = {"Broken": "reports Broken", "timeout": "not ready within 1 s", "new epoch": "expired"}
    if outcome in causes:
        assert causes[outcome] in refusals(stream)[uid(pods[0])]
        assert [state(kube, each) for each in claims] == [FREE, FREE]
    else:
        assert not refusals(stream)


async def test_a_claim_is_made_for_extended_resources_and_deleted_if_the_pod_is_refused(kube):
    a, refused = kube.create(pod("a")), kube.create(pod("refused"))
    refuse_bindings(kube, refused)
    async with connected(kube.kubeconfig, "bind") as stream:
        stream.place(on("n", a, resource_claims=extended("gpu-0")))
        stream.place(on("n", refused, resource_claims=extended("gpu-1")))
        await stream.until(lambda: refusals(stream) and node_of(kube, a))
    (made,) = kube.items(DRA, "ResourceClaim")
    assert state(kube, made) == (["gpu-0"], ["a"], True)
    assert kube.get(a)["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": made["metadata"]["name"],
        "requestMappings": [
            {"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-2"}
        ],
    }
    assert "extendedResourceClaimStatus" not in kube.get(refused)["status"]


def both_kinds(kube):
    (a,), (claimed,), (first,) = members(kube, 1)
    b = kube.create(pod("b"))
    return a, b, claimed, [first, on("n", b, resource_claims=extended("gpu-1"))]


def nth_write(number):
    seen = []

    def matches(request):
        seen.extend([request] if is_write(request) else [])
        return is_write(request) and len(seen) == number

    return matches


# A claim takes two writes, and one for extended resources three.
@pytest.mark.parametrize("number", range(1, 6))
async def test_a_write_whose_answer_is_lost_is_repeated_harmlessly(kube, proxy, number):
    async def land_unanswered(request):
        await proxy.upstream(request)
        return await hang_up(request)

    a, b, _, placements = both_kinds(kube)
    proxy.fail(nth_write(number), land_unanswered)
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(*placements)
        await stream.until(lambda: node_of(kube, a) and node_of(kube, b))
    assert not proxy.faults
    assert sorted(state(kube, each)[0] for each in kube.items(DRA, "ResourceClaim")) == [["gpu-0"], ["gpu-1"]]


@pytest.mark.parametrize("number", range(1, 6))
async def test_the_next_connector_frees_what_was_written_before_a_crash(kube, proxy, number, monkeypatch):
    landed = asyncio.Event()

    async def land_and_hang(request):
        await proxy.upstream(request)
        landed.set()
        await asyncio.Future()

    monkeypatch.setattr("streams.connector.connector._DRAIN_AT_EXIT_SECONDS", 0)
    _, b, claimed, placements = both_kinds(kube)
    proxy.fail(nth_write(number), land_and_hang)
    async with connected(proxy.kubeconfig, "bind", concurrent_binds=1) as stream:
        stream.place(*placements)
        await landed.wait()
    async with connected(kube.kubeconfig, "bind"):
        assert [each["metadata"]["name"] for each in kube.items(DRA, "ResourceClaim")] == ["train-0"]
        assert state(kube, claimed)[:2] == ([], [])
        assert "extendedResourceClaimStatus" not in kube.get(b)["status"]


async def test_claims_that_cannot_be_listed_do_not_hold_up_an_epoch(kube, proxy, monkeypatch):
    monkeypatch.setattr("streams.connector.execute.devices.sweep._SEARCH_SECONDS", 0.5)

    def claim_list(request):
        return request.path.endswith("/resourceclaims") and "limit" in request.query

    proxy.fail(claim_list, silence)
    async with connected(proxy.kubeconfig, "bind") as stream:
        lists = len(proxy.seen(claim_list))
        await stream.settled()
        await stream.settled()
    assert not proxy.faults
    assert len(proxy.seen(claim_list)) == lists + 1, "the search is repeated until it succeeds, and no more"


async def test_the_claims_of_bound_pods_and_of_other_schedulers_are_left_alone(kube):
    specs = {"bound": {"nodeName": "n"}, "theirs": {"schedulerName": "default-scheduler"}, "ours": {}}
    for name, spec in specs.items():
        holder = {"resource": "pods", "name": name, "uid": uid(kube.create(pod(name, gpus=0, **spec)))}
        claimed = kube.patch(kube.create(claim(name)), {"metadata": {"finalizers": [FINALIZER]}})
        status = {"allocation": {"devices": {"results": [result(name)]}}, "reservedFor": [holder]}
        kube.patch(claimed, {"status": status}, "status")
    async with connected(kube.kubeconfig, "bind", page_size=2):
        assert [state(kube, claim(name))[0] for name in specs] == [["bound"], ["theirs"], []]


async def test_a_claim_that_cannot_be_released_does_not_hold_up_an_epoch(kube, proxy, monkeypatch):
    """As behind a webhook that breaks after the allocation, and then answers 500 for ever."""

    async def refuse_and_break(request):
        proxy.fail(is_write, status(500), times=1000)
        return await status(403)(request)

    monkeypatch.setattr("streams.connector.execute.writer._MAX_SERVER_ERRORS", 2)
    _, (claimed,), placements = members(kube, 1)
    proxy.fail(binding, refuse_and_break)
    async with connected(proxy.kubeconfig, "bind") as stream:
        stream.place(*placements)
        await stream.until(lambda: len(proxy.seen(is_write)) > 4)
        await stream.settled()
        assert refusals(stream) and state(kube, claimed) == (["gpu-0"], ["train-0"], True)
        proxy.faults.clear()
        await stream.settled()
    assert state(kube, claimed) == FREE


async def test_the_charts_service_account_may_make_every_write_and_undo_it(kube, tmp_path, caplog):
    a, b, claimed, placements = both_kinds(kube)
    joining = kube.create(claiming(pod("joining", gpus=0), "train-0"))
    other = kube.create(claim("other"))
    refused = [kube.create(each) for each in (claiming(pod("c", gpus=0), "other"), pod("d"))]
    refuse_bindings(kube, refused[0])
    with installed(kube, tmp_path, mode="bind") as (_, kubeconfig):
        async with connected(kubeconfig, "bind", concurrent_binds=1) as stream:
            stream.place(*placements)
            stream.place(on("n", joining, resource_claims=given(claimed)))
            stream.place(
                on("n", refused[0], resource_claims=given(other, result("gpu-2"))),
                on("n", refused[1], resource_claims=extended("gpu-3")),
            )
            await stream.until(lambda: refusals(stream) and all(node_of(kube, p) for p in (a, b, joining)))
            await stream.settled()
    assert "not on my watch" in refusals(stream)[uid(refused[0])]
    assert sorted(state(kube, each) for each in kube.items(DRA, "ResourceClaim")) == [
        FREE,
        (["gpu-0"], ["joining", "train-0"], True),
        (["gpu-1"], ["b"], True),
    ]
    assert "forbidden" not in caplog.text.lower()
