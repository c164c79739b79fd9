"""A proxy in front of the real API server, for the faults that the server cannot be made to have."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web


@asynccontextmanager
async def proxied(kube, folder):
    proxy = Proxy(kube)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", proxy.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    user = json.loads(kube.kubeconfig.read_text())["users"][0]["user"]
    proxy.kubeconfig = kube.write_kubeconfig(
        folder / "proxied", user, f"http://127.0.0.1:{runner.addresses[0][1]}"
    )
    tls = ssl.create_default_context(cafile=kube.certificate)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0)) as proxy.session:
        try:
            yield proxy
        finally:
            await runner.cleanup()


class Proxy:
    def __init__(self, kube):
        self.url = kube.url
        self.requests = []
        self.faults = []

    def fail(self, matches, answer, times=1):
        """Have `answer(request)` serve the next requests for which `matches(request)` holds."""
        self.faults += [(matches, answer)] * times

    def seen(self, matches):
        return [request for request in self.requests if matches(request)]

    async def handle(self, request):
        self.requests.append(request)
        fault = next((fault for fault in self.faults if fault[0](request)), None)
        if fault:
            self.faults.remove(fault)
        try:
            return await (fault[1] if fault else self.forward)(request)
        except aiohttp.ClientError:
            return await hang_up(request)

    async def upstream(self, request):
        passed_on = ("Authorization", "Content-Type", "Accept")
        headers = {name: request.headers[name] for name in passed_on if name in request.headers}
        url = self.url + request.path_qs
        return await self.session.request(request.method, url, data=await request.read(), headers=headers)

    async def forward(self, request):
        async with await self.upstream(request) as answer:
            response = await streaming(request, answer.status, answer.content_type)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response


def pod_watch(request):
    return request.path == "/api/v1/pods" and "watch" in request.query


def pod_list(request):
    return request.path == "/api/v1/pods" and "watch" not in request.query


def binding(request):
    return request.path.endswith("/binding")


async def streaming(request, code=200, content_type="application/json"):
    response = web.StreamResponse(status=code, headers={"Content-Type": content_type})
    await response.prepare(request)
    return response


def status(code):
    async def answer(_):
        return web.json_response({"kind": "Status", "code": code, "message": f"fault {code}"}, status=code)

    return answer


async def expired_in_stream(request):
    response = await streaming(request)
    error = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "metadata": {}}}
    await response.write(json.dumps(error).encode() + b"\n")
    return response


async def hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def silence(request):
    await streaming(request)
    await asyncio.Event().wait()
