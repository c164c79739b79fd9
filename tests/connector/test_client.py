import json
import sys

import pytest

from streams.connector import ApiError, KubeClient, api_path
from streams.connector.client.credentials import Credentials
from streams.errors import InvalidInputError, UnreachableError
from tools.stack.manifests import manifest, node
from tools.stack.processes import free_ports

NODES = api_path("v1", "nodes")


def admin_token(kube):
    return json.loads(kube.kubeconfig.read_text())["users"][0]["user"]["token"]


async def test_reads_and_writes_plain_json(kube):
    async with KubeClient(kube.kubeconfig) as client:
        await client.request("POST", NODES, node("a"))
        listed = await client.request("GET", NODES, query={"labelSelector": "kubernetes.io/hostname=a"})
    assert [item["metadata"]["name"] for item in listed["items"]] == ["a"]


async def test_a_refusal_names_the_server_and_its_reason(kube):
    kube.create(manifest("v1", "Namespace", "lab"))
    async with KubeClient(kube.kubeconfig) as client:
        with pytest.raises(ApiError, match=f'{kube.url} answered 404: pods "a\\?b" not found'):
            await client.request("GET", api_path("v1", "pods", "lab", "a?b"))


async def test_an_unreachable_server_is_named(kube, tmp_path):
    server = f"https://127.0.0.1:{free_ports(1)[0]}"
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"token": "t"}, server)) as client:
        with pytest.raises(UnreachableError, match=server):
            await client.request("GET", NODES)


async def test_a_rotated_token_file_is_read_again(kube, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"tokenFile": "token"})) as client:
        token.write_text(admin_token(kube) + "\n")
        assert (await client.request("GET", NODES))["kind"] == "NodeList"


async def test_a_credential_plugin_runs_again_when_its_token_is_rejected(kube, tmp_path):
    answer = tmp_path / "answer"
    version = "client.authentication.k8s.io/v1"

    def issue(token):
        answer.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        )

    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"print(open({str(answer)!r}).read())"],
    }
    issue("revoked")
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"exec": plugin})) as client:
        issue(admin_token(kube))
        assert (await client.request("GET", NODES))["kind"] == "NodeList"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("import sys; sys.exit('please log in')", "ended with status 1: please log in"),
        ("import time; time.sleep(60)", "gave no answer in 3 s"),
        ("print('hunter2')", "printed no ExecCredential with a token or a certificate$"),
    ],
)
def test_a_credential_plugin_that_fails_is_named(kube, tmp_path, monkeypatch, script, cause):
    monkeypatch.setattr("streams.connector.client.plugin.PLUGIN_SECONDS", 3)
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script],
    }
    with pytest.raises(InvalidInputError, match=f"the credential plugin .* {cause}"):
        KubeClient(kube.write_kubeconfig(tmp_path / "config", {"exec": plugin}))


async def test_a_wrong_token_is_reported_without_being_shown(kube, tmp_path):
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"token": "hunter2"})) as client:
        with pytest.raises(ApiError, match="401: Unauthorized") as raised:
            await client.request("GET", NODES)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("text", ["", "- a list", "users: [{token: hunter2", "clusters: []"])
def test_a_broken_kubeconfig_is_named_and_never_quoted(tmp_path, text):
    path = tmp_path / "config"
    path.write_text(text)
    with pytest.raises(InvalidInputError, match=str(path)) as raised:
        KubeClient(path)
    assert "hunter2" not in str(raised.value)


def test_a_missing_kubeconfig_or_context_is_named(kube, tmp_path):
    with pytest.raises(InvalidInputError, match=r"no kubeconfig at .*absent"):
        KubeClient(tmp_path / "absent")
    with pytest.raises(InvalidInputError, match="staging"):
        KubeClient(kube.kubeconfig, "staging")


async def test_a_token_file_that_is_briefly_missing_is_an_outage(kube, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    async with KubeClient(kube.write_kubeconfig(tmp_path / "config", {"tokenFile": "token"})) as client:
        token.unlink()
        with pytest.raises(UnreachableError, match="token"):
            await client.request("GET", NODES)
        token.write_text(admin_token(kube))
        assert (await client.request("GET", NODES))["kind"] == "NodeList"


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("api.invalid", True), ("inside.invalid", False), ("192.0.2.7", False), ("127.0.0.1", False)],
)
def test_the_environments_proxy_is_chosen_as_kubectl_would(kube, tmp_path, monkeypatch, host, proxied):
    """Nothing is contacted."""
    monkeypatch.setenv("https_proxy", "http://proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "inside.invalid,192.0.2.0/24")
    credentials = Credentials(kube.write_kubeconfig(tmp_path / "config", {}, f"https://{host}:6443"), None)
    assert credentials.proxy == ("http://proxy.invalid:3128" if proxied else None)


async def test_in_a_pod_the_service_account_is_used(kube, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(admin_token(kube))
    (tmp_path / "namespace").write_text("gpu-system")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(kube.certificate))
    monkeypatch.setattr("streams.connector.client.credentials._POD_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(kube.port))
    async with KubeClient() as client:
        assert (client.server, client.namespace) == (kube.url, "gpu-system")
        assert (await client.request("GET", NODES))["kind"] == "NodeList"
