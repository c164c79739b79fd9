import socket

import msgspec
import pytest
from prometheus_client import CollectorRegistry, Counter

from streams.api import Health, address
from streams.data_folder import find_holder
from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.warehouse.backends.relay import RELAY_PATH
from tests.support.servers.http import running_server

TOKEN = "correct-horse"


def test_probes_and_metrics_need_no_warehouse():
    faults, missing, registry = [], ["Kafka"], CollectorRegistry()
    Counter("frames", "Frames applied", registry=registry).inc(3)
    with running_server(health=Health(lambda: faults, lambda: missing, registry)) as server:
        assert server.url.startswith("http://127.0.0.1:")
        unready = server.ask("/readyz")
        assert (server.ask("/healthz").status, unready.status, unready.text) == (200, 503, "Kafka\n")
        missing.clear()
        assert server.ask("/readyz").status == 200
        faults.append("stuck in a rebalance")
        assert (server.ask("/healthz").status, server.ask("/readyz").status) == (503, 503)
        assert "frames_total 3.0" in server.get("/metrics")
        assert server.ask("/api/v1/usage").json()["error"]["reason"] == "NotFound"


@pytest.mark.parametrize("listen", ["0.0.0.0:0", ":0", "[::]:0", "gpu.example:0", "localhost.example:0"])
def test_any_address_but_loopback_needs_a_token(listen):
    with pytest.raises(InvalidInputError, match="needs a bearer token"), running_server(listen=listen):
        pass


@pytest.mark.parametrize("listen", ["localhost", "127.0.0.1:99999", "http://127.0.0.1:1", "::1"])
def test_a_malformed_address_is_refused(listen):
    with pytest.raises(InvalidInputError, match="give HOST:PORT"), running_server(listen=listen):
        pass


def test_a_taken_port_is_an_error_only_when_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InvalidInputError, match="in use"), running_server(listen=str(port)):
            pass
        monkeypatch.setattr(address, "DEFAULT_PORT", port)
        with running_server(listen=None) as server:
            assert server.get("/healthz") == "ok\n"


def test_a_token_guards_every_route_that_has_data(warehouse, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-16")
    settings = msgspec.convert({"http": {"tokenFile": str(tmp_path / "token")}}, Settings)
    with running_server(warehouse, settings) as server:
        open_paths = {
            path
            for path, methods in server.get("/openapi.json")["paths"].items()
            for method in methods
            for shown in ("", "Bearer ", "Bearer wrong", "Bearer é", f"Basic {TOKEN}", TOKEN)
            if server.ask(path, method=method.upper(), Authorization=shown).status != 401
        }
        assert open_paths == {"/healthz", "/readyz"}
        answer = server.ask("/api/v1/master/config", Authorization=f"bearer {TOKEN}", Host="gpu.example")
        assert answer.status == 200
        assert TOKEN not in answer.text


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "cannot read"), ("\n", "one word"), ("a b", "one word")]
)
def test_an_unusable_token_file_never_leaves_the_server_open(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "token").write_text(content)
    settings = msgspec.convert({"http": {"tokenFile": str(tmp_path / "token")}}, Settings)
    with pytest.raises(InvalidInputError, match=cause), running_server(settings=settings):
        pass


def test_without_a_token_a_foreign_host_name_is_refused():
    with running_server() as server:
        statuses = {
            host: server.ask("/api/v1/master/config", Host=host).status
            for host in ("localhost:1", "[::1]:1", "127.0.0.1", "rebound.example:1", "127.0.0.1.example", "[")
        }
    assert list(statuses.values()) == [200, 200, 200, 403, 403, 403]


@pytest.mark.parametrize("token", ["", TOKEN])
def test_sql_needs_the_secret_in_the_data_folder(warehouse, data_folder, monkeypatch, token):
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", token)
    with running_server(warehouse) as server:

        def query(key):
            body = {"sql": "SELECT 7 AS n", "parameters": {}}
            return server.ask(RELAY_PATH, method="POST", body=body, Authorization=f"Bearer {key}")

        assert query(token).status == 401
        assert query(find_holder(data_folder).secret).text.startswith('{"n":7}\n')
    assert find_holder(data_folder) is None
