"""Installs and uses the chart as docs/deployment.md says. It must be started confined."""

import base64
import json
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import urllib3

from tests.chaos.rig import _clickhouse as clickhouse_front
from tests.ship.cluster import IMAGE, NODE, NODE_ADDRESS, PORTS, VOLUME, cluster
from tests.support.servers.clickhouse_front import PASSWORD, USER
from tests.support.servers.helm import CHART, NAMESPACE
from tests.support.servers.kafka import Running
from tools.stack.kafka import kafka
from tools.stack.manifests import gang, manifest
from tools.stack.node import programs
from tools.stack.processes import wait_until

_INSTALL = ("install", "slotstream", CHART, "--create-namespace")
_UPGRADE = ("upgrade", "slotstream", CHART, "--reuse-values")
_IMAGE = {"repository": IMAGE.partition(":")[0], "pullPolicy": "Never"}
_POD = "slotstream-0"


def embedded(site, _logs):
    site.helm(*_INSTALL, image=_IMAGE)
    observer = site.wait_until_ready("all")["all"]
    _passed("the pod starts, and the kubelet's probes pass")
    _check_confinement(site, _POD)
    assert {each.stat().st_uid for each in VOLUME.iterdir()} == {10001}
    _check_doctor(site, _POD)
    token = _check_api(site)

    waiting = _submit(site, "waiting")
    _submit(site, "placed", nodeName=NODE)
    before = _billed(site, _POD, "placed")
    assert not any(site.kube.get(pod)["spec"].get("nodeName") for pod in waiting)
    assert not _may_bind(site)
    _passed("observe mode bills a running gang, and has no right to bind")

    site.helm(*_UPGRADE, mode="bind")
    site.wait_until_ready("all", replacing=[observer])
    _wait_until_running(site, waiting)
    assert _may_bind(site) and _check_api(site) == token
    assert _billed(site, _POD, "waiting") > before
    _check_doctor(site, _POD)
    _passed("after the upgrade to bind, the waiting gang runs; the token is the same")

    # From here on, only the volume knows of these pods.
    for pod in site.kube.items("v1", "Pod"):
        if pod["metadata"]["namespace"] == "default":
            site.kube.delete(pod, grace_seconds=1)
    ended = "SELECT pod, start_ms, end_ms FROM allocations WHERE NOT open AND gpus > 0 ORDER BY pod"
    wait_until(lambda: len(site.sql(_POD, ended)) == 4, "the rows to close")
    history = site.sql(_POD, ended)
    _check_full_volume(site)
    _check_logs(site)
    _check_clean_stop(site, "all")
    site.helm("uninstall", "slotstream", "--wait")
    site.helm(*_INSTALL, image=_IMAGE, mode="bind", avoidKubeSystem=True)
    site.wait_until_ready("all")
    assert site.sql(_POD, ended) == history
    _wait_until_running(site, _submit(site, "later"))
    _check_doctor(site, _POD)
    _passed("installed again with avoidKubeSystem, it has its history and binds")


def distributed(site, logs):
    with kafka() as broker, clickhouse_front(logs) as front:
        site.kube.create(manifest("v1", "Namespace", NAMESPACE))
        password = {"SLOTSTREAM_CLICKHOUSE_PASSWORD": PASSWORD}
        site.kube.create(manifest("v1", "Secret", "passwords", NAMESPACE, stringData=password))
        roles = ("sink", "worker", "connector")
        site.helm(
            *_INSTALL,
            image=_IMAGE,
            mode="bind",
            kafka={"brokers": broker.address, "replicas": dict.fromkeys(roles, 1)},
            clickhouse=f"http://{USER}@127.0.0.1:{front.server_port}",
            envSecret="passwords",
            resources={"requests": {"cpu": "100m"}},
        )
        site.wait_until_ready(*roles)
        _passed("a connector, a worker and a sink start, and the kubelet's probes pass")
        _check_confinement(site, "deploy/slotstream-worker")
        _check_doctor(site, "deploy/slotstream-connector")
        _check_api(site)
        _wait_until_running(site, _submit(site, "train"))
        _billed(site, "deploy/slotstream-sink", "train")
        _passed("a gang is bound, runs and is billed")
        _check_logs(site)
        _check_takeovers(site, broker.address, logs)
        for role in roles:
            _check_clean_stop(site, role)
        _check_ordered_rollout(site)


def _submit(site, name, **spec):
    pods = gang(name, 2, resources={"cpu": "10m", "memory": "32Mi"}, hostNetwork=True, **spec)
    for pod in pods:
        pod["spec"]["containers"][0] |= {"image": programs.IMAGE, "imagePullPolicy": "Never"}
    return [site.kube.create(pod) for pod in pods]


def _wait_until_running(site, pods):
    wait_until(
        lambda: all(site.kube.get(pod)["status"]["phase"] == "Running" for pod in pods), "a gang to run"
    )


def _billed(site, pod, name):
    """Waits for the gang's two rows, and returns the GPUs of all rows."""
    query = f"SELECT sumIf(gpus, pod LIKE '{name}-%') AS own, sum(gpus) AS every FROM allocations"
    return wait_until(lambda: (row := site.sql(pod, query)[0])["own"] == 2 and row["every"], f"{name}'s rows")


def _may_bind(site):
    account = f"--as=system:serviceaccount:{NAMESPACE}:slotstream"
    answer = site.kubectl("auth", "can-i", "create", "pods", "--subresource=binding", account, check=False)
    return {"yes": True, "no": False}[answer.split()[0]]


def _check_confinement(site, pod):
    status = site.kubectl("exec", pod, "--", "cat", "/proc/1/status")
    fields = {name: value.split() for name, _, value in (line.partition(":") for line in status.splitlines())}
    expected = {"Uid": "10001", "CapEff": "0" * 16, "NoNewPrivs": "1", "Seccomp": "2"}
    assert {name: fields[name][0] for name in expected} == expected, status
    refusal = site.kubectl("exec", pod, "--", "touch", "/var/tmp/file", check=False)
    assert "Read-only file system" in refusal, refusal
    _passed("it runs as user 10001 without capabilities, under seccomp, on a read-only root")


def _check_doctor(site, pod):
    print(site.kubectl("exec", pod, "--", "slotstream", "doctor"))
    _passed("doctor finds no fault")


def _get(path, token=""):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return urllib3.request("GET", f"http://{NODE_ADDRESS}:{PORTS['all']}{path}", headers=headers, timeout=30)


def _check_api(site):
    secret = site.kube.get(manifest("v1", "Secret", "slotstream-token", NAMESPACE))
    token = base64.b64decode(secret["data"]["token"]).decode()
    for path in "/metrics", "/api/v1/usage":
        assert (_get(path).status, _get(path, token).status) == (401, 200), path
    assert b"<html" in _get("/", token).data
    _passed("the page is served, and the API needs the Secret's token")
    return token


def _check_full_volume(site):
    ballast = VOLUME / "ballast"
    with suppress(OSError), open("/dev/zero", "rb") as zeros, ballast.open("wb", buffering=0) as file:
        shutil.copyfileobj(zeros, file)
    assert shutil.disk_usage(VOLUME).free < 2**20
    for name in "full", "fuller":
        _wait_until_running(site, _submit(site, name))
        time.sleep(10)
    ballast.unlink()
    for name in "full", "fuller":
        _billed(site, _POD, name)
    site.wait_until_ready("all")
    _passed("with the volume full it goes on binding, and bills those gangs once there is room")


def _check_logs(site):
    for pod in site.pods().values():
        log = site.kubectl("logs", pod["metadata"]["name"])
        assert all(line.startswith("{") and json.loads(line) for line in log.splitlines()), log
        assert log and "forbidden" not in log.lower(), log
    _passed("every line of the log is JSON, and no request was forbidden")


def _check_clean_stop(site, role):
    pod = site.pods()[role]
    site.kube.patch(pod, {"metadata": {"finalizers": ["example.invalid/keep"]}})
    site.kube.request("DELETE", site.kube.path(pod))
    ending = wait_until(
        lambda: site.kube.get(pod)["status"]["containerStatuses"][0]["state"].get("terminated"),
        "the pod to end",
    )
    site.kube.patch(pod, {"metadata": {"finalizers": None}})
    assert ending["exitCode"] == 0, ending
    _passed(f"the role {role} ends with status 0 within the grace period")


def _check_takeovers(site, brokers, logs):
    """The node has one port for each role, so the second worker is a plain process."""

    def wait_for_pods_log(text):
        wait_until(lambda: text in site.kubectl("logs", "deploy/slotstream-worker"), f"{text!r} in the log")

    with Running("standby", ["--role", "worker", "--kafka", brokers], logs) as other:
        other.wait_for_log("Standing by")
        first = site.pods()["worker"]
        site.kube.delete(first, grace_seconds=30)
        other.wait_for_log("from standing by")
        site.wait_until_ready("worker", replacing=[first])
        wait_for_pods_log("Standing by")
        assert other.stop() == 0
    wait_for_pods_log("from standing by")
    _wait_until_running(site, _submit(site, "after"))
    _billed(site, "deploy/slotstream-sink", "after")
    _passed("the worker's pod hands over to a standby; its successor stands by, takes over and binds")


def _check_ordered_rollout(site):
    def wait_for_revisions(**expected):
        def revisions():
            sets = site.kube.items("apps/v1", "ReplicaSet")
            return Counter(each["metadata"]["labels"]["app.kubernetes.io/component"] for each in sets)

        wait_until(lambda: revisions() == expected, f"the revisions {expected}")

    site.kubectl("rollout", "pause", "deploy/slotstream-worker", "deploy/slotstream-connector")
    site.helm("upgrade", "slotstream", CHART, "--reset-then-reuse-values", "--set", "image.tag=next")
    wait_for_revisions(sink=2, worker=1, connector=1)
    site.kubectl("rollout", "resume", "deploy/slotstream-worker")
    wait_for_revisions(sink=2, worker=2, connector=1)
    _passed("an upgrade leaves a paused role as it is until it is resumed")


def _passed(text):
    print(time.strftime("%H:%M:%S"), "ok:", text, flush=True)


RELEASES = {"embedded": embedded, "distributed": distributed}

if __name__ == "__main__":
    archive, release, folder = sys.argv[1:]
    with cluster(Path(archive), Path(folder)) as running:
        try:
            RELEASES[release](running, Path(folder))
        except BaseException:
            Path(folder, "pods.txt").write_text(running.kubectl("describe", "pods", "--all-namespaces"))
            raise
