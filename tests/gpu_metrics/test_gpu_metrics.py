"""Metrics, from a real Prometheus that scrapes an exporter in this process."""

import asyncio
import json
import socket
import time
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry, Metric, start_http_server

from streams.cli import slotstream
from streams.errors import InvalidInputError, UnreachableError
from streams.gpu_metrics import GpuMetric, Prometheus, Sampler, read_gpu_metrics
from streams.gpu_metrics.idleness import idle_snapshot
from streams.settings import Settings
from streams.settings.prometheus import PrometheusSettings
from streams.timestamps import HOUR, MINUTE, SECOND
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples
from tests.support import gpus as g
from tests.support.servers.availability import skip_if_unavailable
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import events_of, node_of
from tests.support.warehouse import allocation, at, mark, node_change
from tools.stack import manifests
from tools.stack.processes import free_ports, wait_until
from tools.stack.prometheus import prometheus

GIB = 2**30


def dcgm(node, gpu, busy, used, pod=None, host_label="Hostname", measure="DCGM_FI_DEV_GPU_UTIL", **more):
    labels = {host_label: node, "gpu": str(gpu), "UUID": f"GPU-{node}-{gpu}", **more}
    labels |= {"namespace": "ml", "pod": pod} if pod else {}
    values = {measure: busy, "DCGM_FI_DEV_FB_USED": used, "DCGM_FI_DEV_FB_FREE": 16000 - used}
    return [(name, labels, value) for name, value in (values | {"DCGM_FI_DEV_FB_RESERVED": 384}).items()]


def arena(node, gpu, busy, used, pod):
    labels = {"node_name": node, "minor_number": str(gpu), "uuid": f"GPU-{node}-{gpu}"}
    labels |= {"namespace_name": "ml", "pod_name": pod, "allocate_mode": "share"}
    values = {"duty_cycle": busy, "memory_used_bytes": used, "memory_total_bytes": 15 * GIB}
    return [(f"nvidia_gpu_{name}", labels, value) for name, value in values.items()]


SERIES = [
    *dcgm("n1", 0, 80, 8192, "train"),
    *dcgm("n1", 1, 40, 4096, "train"),
    *dcgm("n1", 2, 0, 0, "notebook"),
    *dcgm("n1", 3, 25, 1024),
    *dcgm("mig", 0, 0.5, 1024, "serve", "hostname", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", GPU_I_ID="7"),
    *dcgm("unnamed", 0, 10, 0),
    *dcgm("crowded", 0, 0, 0),
    *dcgm("crowded", 1, 90, 0),
    *dcgm("partly", 0, 0, 0, "half"),
    *dcgm("broken", 0, float("nan"), 0, "lost"),
    *dcgm("broken", 1, 2**31 - 16, 0, "lost"),
    *arena("shared", 0, 30, 1 * GIB, "a"),
    *arena("shared", 0, 30, 2 * GIB, "b"),
]


class Exporter:
    def collect(self):
        families = {name: Metric(name, "", "gauge") for name, _, _ in SERIES}
        for name, labels, value in SERIES:
            families[name].add_sample(name, labels, value)
        return families.values()


@pytest.fixture(scope="module")
def exporter():
    registry = CollectorRegistry()
    registry.register(Exporter())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    with closing(server.socket):
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def url(exporter):
    """Target labels clash with the exporter's, as they do when the Helm chart's ServiceMonitor is used."""
    labels = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x", "cluster": "test"}
    with skip_if_unavailable(), prometheus(exporter, labels) as address:
        wait_until(lambda: read_gpu_metrics(Prometheus(address, PrometheusSettings()), "test"), "a scrape")
        yield address


@pytest.fixture
def down():
    return f"http://127.0.0.1:{free_ports(1)[0]}"


def test_both_exporters_give_the_same_readings(url):
    found = read_gpu_metrics(Prometheus(url, PrometheusSettings()), "test")
    assert found["n1"][0] == GpuMetric("0", "", "GPU-n1-0", 80, 8 * GIB, 16 * GIB, ("ml/train",))
    assert found["mig"] == [GpuMetric("0", "7", "GPU-mig-0", 50, GIB, 16 * GIB, ("ml/serve",))]
    assert found["shared"] == [GpuMetric("0", "", "GPU-shared-0", 30, 3 * GIB, 15 * GIB, ("ml/a", "ml/b"))]
    assert [each.duty_cycle for each in found["broken"]] == [None, None]


def test_no_query_matches_names_by_a_pattern(url):
    """Google's managed Prometheus refuses those."""

    class Managed(Prometheus):
        def query(self, expression, at=None):
            assert "__name__" not in expression
            return super().query(expression, at)

    assert "n1" in read_gpu_metrics(Managed(url, PrometheusSettings(cluster_label="cluster")), "test")


def test_cluster_label_selects_a_cluster(url):
    server = Prometheus(url, PrometheusSettings(cluster_label="cluster"))
    assert "n1" in read_gpu_metrics(server, "test")
    assert read_gpu_metrics(server, 'other"} or {gpu="0') == {}


def test_top_node_shows_metrics_and_stray_use(url, cli, warehouse, data_folder, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_ADDRESS", url)
    warehouse.store([node_change("n1", 0, 4), allocation("train", 0, gpus=2), mark(HOUR)])

    def show(*arguments):
        return cli("top", "node", "--metric", "--data", data_folder, *arguments)

    lines = [" ".join(line.split()) for line in show("-d").splitlines()]
    assert "ml train Pending 2 gpu0,gpu1 alice" in lines
    assert "0 using true 16.0 GiB 16.0 GiB 8.0 GiB 80.0% ml/train" in lines
    assert "3 idle true 16.0 GiB 0.0 GiB 1.0 GiB 25.0% <none>" in lines
    assert "Used GPU Memory: 13.0 GiB" in lines
    assert "36.2%" in show()
    metrics = json.loads(show("-o", "json"))["gpuExclusiveNodes"][0]["gpuMetrics"]
    assert [(each["gpuDutyCycle"], each["podNames"]) for each in metrics[1::2]] == [
        (40, ["ml/train"]),
        (25, []),
    ]
    assert "DUTY_CYCLE" not in show("--at", "1970-01-01T00:30:00Z")


def test_view_prints_without_metrics_and_says_why(down, warehouse, data_folder):
    warehouse.store([node_change("n1", 0, 4), mark(HOUR)])
    for address, cause in [
        (down, "Connection refused"),
        ("", "no Prometheus is known"),
        ("nowhere", "URL must be"),
    ]:
        variables = {"SLOTSTREAM_PROMETHEUS": address, "PROMETHEUS_ADDRESS": None}
        result = CliRunner().invoke(slotstream, f"top node --metric --data {data_folder}", env=variables)
        assert (result.exit_code, "0/4 (0.0%)" in result.stdout) == (0, True)
        assert result.stderr.startswith("No metrics") and cause in result.stderr


def test_refusals_name_their_cause(url, exporter, tmp_path):
    with pytest.raises(UnreachableError, match=r"HTTP 400.*parse error"):
        Prometheus(url, PrometheusSettings()).query("{")
    with pytest.raises(UnreachableError, match="no query result"):
        Prometheus(f"http://{exporter}", PrometheusSettings()).query("up")
    with pytest.raises(InvalidInputError, match="tokenFile"):
        Prometheus(url, PrometheusSettings(token_file=str(tmp_path / "absent"))).query("up")
    with pytest.raises(msgspec.ValidationError, match="no password") as refused:
        msgspec.convert({"url": "http://admin:hunter2@127.0.0.1"}, PrometheusSettings)
    assert "hunter2" not in str(refused.value)


def test_token_is_sent_and_a_silent_server_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.delenv("PROMETHEUS_TOKEN", raising=False)
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbfsesame\r\n")
    settings = PrometheusSettings(token_file=str(token), timeout="1s")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with pytest.raises(UnreachableError, match="timed out") as gave_up:
            Prometheus(f"http://127.0.0.1:{silent.getsockname()[1]}", settings).query("up")
        with silent.accept()[0] as connection:
            assert b"Authorization: Bearer sesame\r\n" in connection.recv(65536)
    assert "sesame" not in str(gave_up.value)


def sampler(address, warehouse):
    settings = Settings(prometheus=PrometheusSettings(address, sample_every="1s"))
    return Sampler.configured(settings, warehouse, "test")


def test_samples_go_to_the_allocations_whose_cards_are_known(url, down, warehouse):
    now = (int(time.time()) + 1) * SECOND
    third = {"gpu_denominator": 3, "gpu_details": {"cards": {"0": {"share": 1 / 3}}}}
    held = [
        allocation("train", 0, gpus=2),
        allocation("notebook", 0),
        allocation("ended", 0, now - MINUTE, pod="train"),
        allocation("by-index", 0, node="shared", **third),
        allocation("alone", 0, node="unnamed"),
        *(allocation(name, 0, node="crowded") for name in ("either", "or")),
        allocation("lost", 0, gpus=2, node="broken"),
        allocation("half", 0, gpus=2, node="partly"),
    ]
    warehouse.store([*held, mark(now, live=True)])
    with pytest.raises(UnreachableError):
        sampler(down, warehouse).sample_next()
    first = sampler(url, warehouse)
    assert [first.sample_next(), first.sample_next()] == [True, False]
    warehouse.store([mark(now + 2 * SECOND, live=True)])
    for each in (sampler(url, warehouse), first):
        assert [each.sample_next() for _ in range(3)] == [True, True, False]
    rows = warehouse.query(
        "SELECT uid, count() AS n, sum(used_gpu_hours) * 3600 AS used FROM gpu_activity GROUP BY uid"
    )
    assert {row["n"] for row in rows} == {3}
    assert {row["uid"]: row["used"] / 3 for row in rows} == pytest.approx(
        {"train": 1.2, "notebook": 0, "by-index": 0.1, "alone": 0.1}
    )


async def test_sampler_outlives_an_outage(down, warehouse, caplog):
    warehouse.store([mark(HOUR, live=True)])
    task = asyncio.create_task(sampler(down, warehouse).run())
    while caplog.text.count("not being sampled") < 2 and not task.done():
        await asyncio.sleep(0.05)
    assert task.cancel()


@pytest.fixture
def sampled_day(warehouse):
    """Bob's notebook falls idle at 11:00 and misses a sample. Carol's job is never measured."""
    start = at("2026-03-01T10:00")
    utilization = {"busy": {1: 0, 2: 1, 3: 0.5, 4: 0.5}, "notebook": {1: 0.25, 2: 0.01, 4: 0}}
    warehouse.store(
        [
            allocation("busy", start + 30 * MINUTE, gpus=8),
            allocation("notebook", start, gpus=2, user="bob"),
            allocation("unmeasured", start, user="carol"),
            mark(start + 4 * HOUR),
        ]
    )
    samples = [
        GpuSample("test", start + hour * HOUR, uid, 0, start + (hour - 1) * HOUR, value, 0)
        for uid, by_hour in utilization.items()
        for hour, value in by_hour.items()
    ]
    store_samples(warehouse, samples)
    store_samples(warehouse, samples)


def test_usage_sets_hours_used_against_hours_held(sampled_day, cli, data_folder):
    rows = json.loads(cli("usage", "-o", "json", "--data", data_folder))
    assert {row["key"]: (row["gpuHours"], row["measuredGpuHours"], row["usedGpuHours"]) for row in rows} == {
        "alice": (28, 28, 16),
        "bob": (8, 6, pytest.approx(0.52)),
        "carol": (4, None, None),
    }


def test_idle_holders(sampled_day, cli, data_folder):
    def idle(*arguments):
        rows = json.loads(cli("top", "idle", "-o", "json", "--data", data_folder, *arguments))
        return [(row["pod"], row["idleSince"], row["idleGpuHours"]) for row in rows]

    assert idle() == [("notebook", "2026-03-01T11:00:00Z", 4)]
    assert idle("--for", "3h") == idle("--cluster", "other") == []


def test_only_an_unbroken_run_of_idle_samples_reaches_the_engine(warehouse):
    start = at("2026-03-01T10:00")
    by_hour = {
        "idle": {1: 1, 2: 0, 3: 0.01, 4: 0},
        "blip": {2: 0, 3: 0.5, 4: 0},
        "gap": {1: 0, 2: 0, 4: 0},
        "stale": {1: 0, 2: 0, 3: 0},
        "new": {3: 0, 4: 0},
    }
    warehouse.store([*(allocation(uid, start) for uid in by_hour), mark(start + 4 * HOUR)])
    samples = [
        GpuSample("test", start + hour * HOUR, uid, 0, start + (hour - 1) * HOUR, value, 0)
        for uid, values in by_hour.items()
        for hour, value in values.items()
    ]
    for _ in range(2):
        store_samples(warehouse, samples)
    settings = msgspec.convert({"scheduling": {"idleReclaim": {"kinds": ["Pod"], "after": "3h"}}}, Settings)

    assert [pod.uid for pod in idle_snapshot(warehouse, "test", settings).pods] == ["idle"]
    assert idle_snapshot(warehouse, "test", Settings()) is None


def test_run_warns_an_idle_holder_and_evicts_it_for_a_waiting_pod(url, kube, data_folder, tmp_path):
    """`unmeasured` is on a node of which Prometheus knows nothing."""
    if not any(each["metadata"]["name"] == "ml" for each in kube.items("v1", "Namespace")):
        kube.create(manifests.manifest("v1", "Namespace", "ml"))
    holders = {}
    kube.create(manifests.node("n1", gpus=3))
    kube.create(manifests.node("n2", gpus=1))
    for name, gpus, where in (("train", 2, "n1"), ("notebook", 1, "n1"), ("unmeasured", 1, "n2")):
        created = kube.create(manifests.pod(name, gpus, "ml", nodeName=where))
        holders[name] = kube.patch(created, {"status": {"phase": "Running"}}, "status")
    reclaim = {"queues": ["default"], "after": "2s", "grace": "1s"}
    config = tmp_path / "config.yaml"
    config.write_text(
        json.dumps({"prometheus": {"url": url, "sampleEvery": "1s"}, "scheduling": {"idleReclaim": reclaim}})
    )
    options = ["--mode", "bind", "--config", config, "--data", data_folder, "--kubeconfig", kube.kubeconfig]

    def leaving():
        return {name for name, each in holders.items() if "deletionTimestamp" in kube.get(each)["metadata"]}

    with Running("run", options, tmp_path) as run:
        run.wait_until_ready()
        run.wait_until(lambda: events_of(kube, holders["notebook"], "GpusIdle"), "a warning")
        assert not leaving()
        waiting = kube.create(manifests.pod("waiting"))
        assert run.wait_until(leaving, "an eviction") == {"notebook"}
        kube.delete(holders["notebook"])
        assert run.wait_until(lambda: node_of(kube, waiting), "a binding") == "n1"


def test_run_samples_a_pod_that_holds_its_gpus_by_claim(url, kube, cli, data_folder, tmp_path):
    """A real API server also vouches for the shape of the DRA objects."""
    claim = g.claim("pair", ["gpu-0", "gpu-1"], [])
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    claim |= {"spec": {"devices": {"requests": [request]}}}
    devices = g.resource_slice("n1")
    kube.create(g.node("n1", {}))
    kube.create(devices)
    holder = kube.create(g.claiming_pod("holder", "pair"))
    claim["status"]["reservedFor"] = [
        {"resource": "pods", "name": "holder", "uid": holder["metadata"]["uid"]}
    ]
    kube.patch(kube.create(claim), {"status": claim["status"]}, "status")
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"prometheus": {"url": url, "sampleEvery": "1s"}}))
    options = ["--config", config, "--data", data_folder]
    try:
        with Running("run", [*options, "--kubeconfig", kube.kubeconfig], tmp_path) as run:
            run.wait_until_ready()
            sql = "SELECT gpus, utilization FROM gpu_activity LIMIT 1"
            rows = run.wait_until(lambda: json.loads(cli("sql", sql, "-o", "json", *options)), "a sample")
            assert rows == [{"gpus": 2, "utilization": 0.6}]
            assert "2/2 (100.0%)" in cli("top", "node", "--metric", *options)
    finally:
        kube.delete(devices)
        kube.delete(claim)
