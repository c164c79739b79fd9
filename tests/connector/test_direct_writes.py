"""Writes on the real API server, and on servers that misbehave."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest

from streams.connector import ApiError, KubeClient, api_path
from streams.errors import UnreachableError
from tools.stack.manifests import node

NODES = api_path("v1", "nodes")
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
CREATED = b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}"


async def at_once():
    pass


def create(client, body, gate=at_once, path=NODES, **options):
    return client.write("POST", path, body, before_body=gate, **options)


def kubeconfig(folder, server, user=None, **cluster):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "c", "user": user or {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


@asynccontextmanager
async def serving(talk):
    """Yield the URL of a server that calls `talk` for each connection, and then closes it."""

    async def handle(reader, writer):
        with suppress(ConnectionError, asyncio.CancelledError, asyncio.IncompleteReadError):
            await talk(reader, writer)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def read_head(reader):
    return reader.readuntil(b"\r\n\r\n")


async def test_reads_and_writes_share_a_connection_through_a_tunnel(kube, tmp_path):
    async def copy(reader, writer):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await read_head(reader))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", kube.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    heads, user = [], json.loads(kube.kubeconfig.read_text())["users"][0]["user"]
    large = node("b")
    large["metadata"]["annotations"] = {"text": "é" * 100_000}
    async with serving(tunnel) as proxy:
        cluster = {"certificate-authority": str(kube.certificate), "proxy-url": proxy}
        async with KubeClient(kubeconfig(tmp_path, kube.url, user, **cluster)) as client:
            await client.read_clock()
            await create(client, node("a"), gate=None)
            answer = await create(client, large)
            with pytest.raises(ApiError, match='409: nodes "a" already exists'):
                await create(client, node("a"))
            assert len((await client.request("GET", NODES))["items"]) == 2
    assert answer["metadata"]["annotations"] == large["metadata"]["annotations"]
    assert [head.split()[:2] for head in heads] == [[b"CONNECT", b"127.0.0.1:%d" % kube.port]]


@pytest.mark.parametrize("gate", [at_once, None])
async def test_a_write_is_made_again_with_a_rotated_token(kube, tmp_path, gate):
    token = tmp_path / "token"
    token.write_text("expired")
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"tokenFile": "token"})) as client:
        token.write_text(json.loads(kube.kubeconfig.read_text())["users"][0]["user"]["token"])
        assert (await create(client, node("a"), gate))["kind"] == "Node"


@pytest.mark.parametrize("proxied", [False, True])
async def test_a_servers_path_is_kept_and_other_interim_answers_release_no_body(tmp_path, proxied):
    async def talk(reader, writer):
        seen.append((await read_head(reader)).split()[1].decode())
        writer.write(b"HTTP/1.1 102 Processing\r\n\r\n")
        await asyncio.sleep(0.05)
        seen.append("asked")
        writer.write(CONTINUE + CONTINUE)
        seen.append(await reader.readexactly(2))
        writer.write(CREATED)

    async def gate():
        seen.append("gate")

    seen = []
    async with serving(talk) as url:
        config = kubeconfig(tmp_path, f"{url}/clusters/a", **({"proxy-url": url} if proxied else {}))
        async with KubeClient(config) as client:
            assert await create(client, {}, gate, query={"a": "b c"}) == {}
    assert seen == [f"{url if proxied else ''}/clusters/a{NODES}?a=b+c", "asked", "gate", b"{}"]


async def test_a_connection_is_not_used_again_after_a_refusal_that_came_before_the_body(tmp_path):
    async def talk(reader, writer):
        await read_head(reader)
        writer.write(b"HTTP/1.1 429 Slow Down\r\nContent-Length: 0\r\n\r\n")
        await rests.put(await reader.read())

    rests = asyncio.Queue()
    async with serving(talk) as url, KubeClient(kubeconfig(tmp_path, url)) as client:
        for _ in range(2):
            with pytest.raises(ApiError, match="429: Slow Down"):
                await create(client, {}, timeout=5)
            assert await asyncio.wait_for(rests.get(), 5) == b""


@pytest.mark.parametrize("said", [b"", CONTINUE, b"SSH-2.0\r\n\r\n", CONTINUE + CREATED[:-1]])
async def test_a_broken_exchange_is_an_outage(tmp_path, said):
    async def talk(reader, writer):
        await read_head(reader)
        writer.write(said)

    async with serving(talk) as url, KubeClient(kubeconfig(tmp_path, url)) as client:
        with pytest.raises(UnreachableError, match=f"{url}: (?!no answer in time)"):
            await create(client, {}, lambda: asyncio.sleep(0.05))


async def test_no_body_is_sent_once_the_time_is_up(tmp_path):
    async def talk(reader, writer):
        await read_head(reader)
        writer.write(CONTINUE)
        await rests.put(await reader.read())

    rests = asyncio.Queue()
    async with serving(talk) as url, KubeClient(kubeconfig(tmp_path, url)) as client:
        with pytest.raises(UnreachableError, match="no answer in time"):
            await create(client, {}, asyncio.Event().wait, timeout=0.5)
        assert await asyncio.wait_for(rests.get(), 5) == b""
