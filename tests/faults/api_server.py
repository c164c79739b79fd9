"""The world's API server, behind the interface of KubeClient."""

import asyncio
import copy
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import orjson

from streams.connector.client.clock import ServerClock
from streams.connector.client.rest import ApiError
from streams.errors import UnreachableError
from streams.kube.kinds import KINDS

_KIND_OF = {kind.plural: kind.kind for kind in KINDS.values() if not kind.optional}


class ApiClient:
    server = "simulated"

    def __init__(self, world, process, on_pod_list):
        self._world, self._process, self._faults = world, process, process.faults
        self._on_pod_list = on_pod_list
        self.clock = ServerClock()

    async def read_clock(self):
        await self._process.step()

    async def request(self, method, path, body=None, *, query=None, **_):
        sent = time.monotonic()
        await self._process.step()
        # A real write is given up at its time limit, which is what lets a Lease fence it.
        if time.monotonic() - sent > 1:
            raise UnreachableError("no answer in time")
        is_decision = path.endswith(("/binding", "/eviction"))
        if is_decision and self._faults.happens("a write times out", 0.2):
            raise UnreachableError("no answer in time")
        answer = copy.deepcopy(self._answer(method, path, body, query or {}))
        if is_decision and self._faults.happens("death between two bindings", 0.05):
            self._process.kill()
        await self._process.step()
        if is_decision and self._faults.happens("a write's answer is lost", 0.2):
            raise UnreachableError("the connection was cut")
        return answer

    write = request

    @asynccontextmanager
    async def stream(self, path, query, silence):
        await self._process.step()
        kind = _KIND_OF[path.rpartition("/")[2]]
        if kind == "Pod" and self._faults.happens("the watch has expired", 0.1):
            raise self._error(410)
        yield SimpleNamespace(iter_any=lambda: self._watch(kind, int(query["resourceVersion"]), query))

    async def _watch(self, kind, version, query):
        world, ends = self._world, time.monotonic() + query["timeoutSeconds"]
        while time.monotonic() < ends or (kind == "Pod" and version < world.version):
            if kind != "Pod" or version == world.version:
                await world.wait_for_change(kind, ends - time.monotonic())
                continue
            changes, version = world.changes[version:], world.version
            if self._faults.happens("the watch lags", 0.3):
                await asyncio.sleep(self._faults.chance.uniform(0, 3))
            await self._process.step()
            for deleted, manifest in changes:
                yield orjson.dumps({"type": "DELETED" if deleted else "MODIFIED", "object": manifest}) + b"\n"
            if time.monotonic() >= ends:
                return

    def _answer(self, method, path, body, query):
        parts = path.split("/")
        if parts[-1] == "selfsubjectaccessreviews":
            return {"status": {"allowed": True}}
        if "leases" in parts:
            return self._lease(method, parts[-1], body)
        if method == "GET" and parts[-1] in _KIND_OF:
            return self._list(_KIND_OF[parts[-1]], query)
        if parts[5:6] == ["pods"]:
            return self._pod(parts[6], "".join(parts[7:]), body)
        if parts[-1] == "events":
            return body
        raise self._error(404)

    def _list(self, kind, query):
        world, name = self._world, query.get("fieldSelector", "").partition("=")[2]
        version = int(query.get("resourceVersion", world.version))
        if kind == "Pod" and not name and "resourceVersion" not in query:
            self._on_pod_list()
        found = (each for each in world.objects_at(version).values() if each["kind"] == kind)
        items = [each for each in found if name in ("", each["metadata"]["name"])]
        return {"metadata": {"resourceVersion": str(version)}, "items": items}

    def _pod(self, name, part, body):
        world = self._world
        pod = next((each for each in world.objects.values() if each["metadata"]["name"] == name), None)
        if pod is None:
            raise self._error(404)
        uid = pod["metadata"]["uid"]
        if part == "binding":
            if body["metadata"]["uid"] != uid or "nodeName" in pod["spec"]:
                raise self._error(409)
            if self._faults.happens("a binding is refused", 0.15):
                raise self._error(403)
            world.bind(uid, body["target"]["name"])
        elif part == "eviction":
            if body["deleteOptions"]["preconditions"]["uid"] != uid:
                raise self._error(409)
            if self._faults.happens("an eviction is refused", 0.6):
                raise self._error(429, details={"causes": [{"reason": "DisruptionBudget"}]})
            if not body["deleteOptions"]["dryRun"]:
                world.evict(uid)
        elif part == "status":
            if body["metadata"]["resourceVersion"] != pod["metadata"]["resourceVersion"]:
                raise self._error(409)
            world.show(body)
        return pod if part in ("", "status") else {"kind": "Status", "apiVersion": "v1"}

    def _lease(self, method, name, body):
        world = self._world
        if method == "GET":
            if name != "leases" and world.lease is None:
                raise self._error(404)
            return {"items": []} if name == "leases" else world.lease
        version = world.lease["metadata"]["resourceVersion"] if world.lease else None
        if body["metadata"].get("resourceVersion") != version:
            raise self._error(409)
        world.lease = body | {"metadata": body["metadata"] | {"resourceVersion": str(int(version or 0) + 1)}}
        return world.lease

    def _error(self, status, **fields):
        return ApiError(self.server, status, {"message": "simulated", **fields})
