"""`slotstream run` as real processes, on kube-apiserver and Apache Kafka."""

import asyncio
import json
import re
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from streams.connector import KubeClient
from streams.errors import InvalidInputError
from tests.support.connector import running
from tests.support.recordings import philly_runs
from tests.support.schemas import validate
from tests.support.servers.kafka import Running, eventually
from tools.stack.kubelets import SECONDS, Kubelets
from tools.stack.manifests import gang, node, pod
from tools.stack.processes import Process

QUICK = {"kubernetes": {"leaseDuration": "3s"}, "kafka": {"sessionTimeout": "3s"}}


@pytest.fixture
async def kubelets(kube):
    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
        yield


@pytest.fixture
def until():
    """Poll a blocking probe, while the kubelets go on."""
    return lambda probe: eventually(lambda: asyncio.to_thread(probe), seconds=120)


def pods(kube, phase=None):
    return [each for each in kube.items("v1", "Pod") if phase in (None, each["status"]["phase"])]


def gpus_of(manifest):
    return int(manifest["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])


def gpu_seconds(manifest):
    """From binding to finish, as the API server has them."""
    status = manifest["status"]
    [bound] = [each["lastTransitionTime"] for each in status["conditions"] if each["type"] == "PodScheduled"]
    finished = status["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    return (
        gpus_of(manifest) * (datetime.fromisoformat(finished) - datetime.fromisoformat(bound)).total_seconds()
    )


def query(cli, data_folder, sql):
    return json.loads(cli("sql", sql, "--data", data_folder, "-o", "json"))


def metric(process, name):
    return sum(
        map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", process.get("/metrics")[1], re.MULTILINE))
    )


@pytest.fixture
def gang_sizes(request):
    """GPUs of each job: from the Philly trace's distributed jobs where it is at hand."""
    try:
        runs = philly_runs(request.getfixturevalue("shared_data"))
    except pytest.skip.Exception:
        return [16, 2, 8, 32, 4, 24, 12, 8, 16, 2, 4, 32]
    return [run.gpus for run in runs if 4 <= run.gpus <= 32][::300][:12]


def documented_consumer(kafka, folder):
    [code] = re.findall(r"```python\n(.*?)```", Path("docs/topics.md").read_text(), re.DOTALL)
    code = code.replace("localhost:9092", kafka.server.address)
    code = code.replace("slotstream.scheduling-events", f"{kafka.prefix}.scheduling-events")
    return kafka.held.enter_context(Process("consumer", [sys.executable, "-u", "-c", code], folder))


async def test_gangs_run_through_kafka_and_killing_each_part_changes_no_total(
    kube, kubelets, kafka, cli, data_folder, tmp_path, gang_sizes, until
):
    for index in range(5):
        kube.create(node(f"n{index}"))
    watching = ("--role", "connector", "--kubeconfig", kube.kubeconfig, "--mode", "bind")
    connector = kafka.start("connector", *watching, **QUICK)
    worker = kafka.start("worker", "--role", "worker", **QUICK)
    sink = kafka.start("sink", "--role", "sink", "--data", data_folder, **QUICK)
    for process in connector, worker, sink:
        await asyncio.to_thread(process.wait_until_ready)
    consumer = documented_consumer(kafka, tmp_path)

    jobs = {
        f"job{n}": gang(f"job{n}", gpus // 2, {SECONDS: "1"}, gpus=2) for n, gpus in enumerate(gang_sizes)
    }
    for victim, names in (worker, list(jobs)[:6]), (connector, list(jobs)[6:]):
        for member in (member for name in names for member in jobs[name]):
            await asyncio.to_thread(kube.create, member)
        await until(
            lambda names=names: any(kube.get(jobs[name][0])["spec"].get("nodeName") for name in names)
        )
        victim.kill()
        victim.start()
    kube.create(pod("stays", gpus=3))
    total = sum(map(len, jobs.values()))
    await until(lambda: len(pods(kube, "Succeeded")) == total and pods(kube, "Running"))

    finished = "SELECT job, gpu_hours, estimated FROM allocations WHERE NOT open"
    await until(lambda: len(query(cli, data_folder, finished)) == total)
    truth = Counter()
    for each in pods(kube, "Succeeded"):
        truth[each["metadata"]["annotations"]["slotstream/gang"]] += gpu_seconds(each) / 3600
    usage = json.loads(cli("usage", "--by", "job", "--data", data_folder, "-o", "json"))
    reported = {row["key"].rpartition("/")[2]: row["gpuHours"] for row in usage}
    assert {name: reported[name] for name in jobs} == pytest.approx(truth)
    assert not any(row["estimated"] for row in query(cli, data_folder, finished))

    await until(lambda: all(f"default/{name} finished" in consumer.log.read_text() for name in jobs))
    await check_public_topics(kafka, kube, jobs)
    await check_schemas(kafka)
    assert metric(worker, "slotstream_cycle_seconds_count") > 0
    assert metric(worker, "process_resident_memory_bytes") > 0
    assert "slotstream_lag_records{" in sink.get("/metrics")[1]
    assert [process.get("/healthz")[0] for process in (connector, worker, sink)] == [200] * 3
    assert [await asyncio.to_thread(process.stop) for process in (connector, worker, sink)] == [0] * 3


async def check_schemas(kafka):
    """Every record on every topic is what asyncapi.yaml says it is."""
    async with kafka.client() as client:
        await client.write(client.partition_of(client.topics.ledger, "default"), [(b"default", b"poison")])
    await eventually(lambda: kafka.records("dead-letters"))
    for channel in yaml.safe_load(Path("schemas/asyncapi.yaml").read_text())["channels"].values():
        schema = Path(channel["messages"]["message"]["payload"]["$ref"]).name.removesuffix(".schema.json")
        values = {
            record.value for record in await kafka.records(channel["address"].removeprefix("slotstream."))
        }
        assert values
        for value in values - {None, b"poison"}:
            await asyncio.to_thread(validate, schema, value)


async def check_public_topics(kafka, kube, jobs):
    [stays] = pods(kube, "Running")
    used = {f"default/n{n}": 3 * (f"n{n}" == stays["spec"]["nodeName"]) for n in range(5)}
    tasks = {f"default/default/{name}": {"Succeeded": len(members)} for name, members in jobs.items()}

    async def tables_agree():
        nodes, rows = await kafka.table("nodes"), await kafka.table("jobs")
        return {key: row["usedGpus"] for key, row in nodes.items()} == used and {
            key: row["tasks"] for key, row in rows.items()
        } == tasks | {"default/default/stays": {"Running": 1}}

    await eventually(tables_agree)
    first_decisions = {}
    for event in (json.loads(record.value) for record in await kafka.records("scheduling-events")):
        if event["type"] == "slotstream.job.placed":
            first_decisions.setdefault(event["subject"], len(event["data"]["placements"]))
    assert first_decisions == {f"default/{name}": len(jobs[name]) for name in jobs} | {"default/stays": 1}


async def test_without_kafka_rows_wait_on_disk_while_clickhouse_is_down_and_binding_goes_on(
    kube, kubelets, cli, data_folder, tmp_path, closed_port, until
):
    (config := tmp_path / "config.json").write_text(json.dumps(QUICK))
    options = ["--kubeconfig", kube.kubeconfig, "--mode", "bind", "--data", data_folder, "--config", config]
    for each in node("n0"), *gang("train", 2, {SECONDS: "1"}, gpus=2), pod("notebook"):
        kube.create(each)

    with Running("first", [*options, "--clickhouse", f"http://127.0.0.1:{closed_port}"], tmp_path) as first:
        await until(
            lambda: len(pods(kube, "Succeeded")) == 2 and metric(first, "slotstream_outbox_batches") > 2
        )
        status, causes = first.get("/readyz")
        assert status == 503 and f"ClickHouse at http://127.0.0.1:{closed_port}" in causes
        assert first.get("/healthz")[0] == 200
    kube.delete(pod("notebook"), grace_seconds=0)

    with Running("second", options, tmp_path) as second:
        await asyncio.to_thread(second.wait_until_ready)
        await until(lambda: len(query(cli, data_folder, "SELECT 1 FROM allocations WHERE NOT open")) == 3)
        with pytest.raises(InvalidInputError, match="cluster default is live"):
            cli("replay", "-", "--data", data_folder, stdin="")
        assert await asyncio.to_thread(second.stop) == 0
    rows = query(
        cli,
        data_folder,
        "SELECT job, sum(gpu_hours) AS used, max(estimated) AS guessed FROM allocations GROUP BY job",
    )
    assert {row["job"]: row["guessed"] for row in rows} == {"train": False, "notebook": True}
    [train] = [row["used"] for row in rows if row["job"] == "train"]
    assert train == pytest.approx(sum(map(gpu_seconds, pods(kube, "Succeeded"))) / 3600)


async def test_shadow_mode_decides_without_acting(kube, cli, data_folder, tmp_path, until):
    for each in node("n0"), pod("theirs", schedulerName="default-scheduler"):
        kube.create(each)
    options = ["--kubeconfig", kube.kubeconfig, "--mode", "shadow", "--data", data_folder]
    with Running("shadow", options, tmp_path) as process:
        await asyncio.to_thread(process.wait_until_ready)
        placed = "SELECT subject, mode FROM scheduling_events WHERE type = 'slotstream.job.placed'"
        assert await until(lambda: query(cli, data_folder, placed)) == [
            {"subject": "default/theirs", "mode": "shadow"}
        ]
    assert "nodeName" not in kube.get(pod("theirs"))["spec"]


async def test_a_process_survives_a_restart_of_kafka_and_can_be_stopped_meanwhile(
    kube, kafka, cli, data_folder, tmp_path, until
):
    def stored(count):
        return lambda: len(query(cli, data_folder, "SELECT 1 FROM allocations")) == count

    for each in node("n0"), pod("a", nodeName="n0"):
        kube.create(each)
    options = ("--kubeconfig", kube.kubeconfig, "--data", data_folder)
    process = kafka.start("all", *options, **QUICK)
    options = ("--kubeconfig", kube.kubeconfig, "--data", tmp_path / "other", "--cluster", "other")
    other = kafka.start("other", *options, kafka={"prefix": f"{kafka.prefix}-other"})
    process.wait_until_ready()
    other.wait_until_ready()
    await until(stored(1))
    kafka.server.process.kill()
    try:
        kube.create(pod("b", nodeName="n0"))
        process.wait_for_log(f"cannot reach Kafka at {kafka.server.address}")
        assert process.get("/readyz")[0] == 503
        assert other.stop(60) == 0
        assert "Traceback" not in other.log.read_text()
    finally:
        kafka.server.process.start()
        kafka.server.wait_until_ready()
    await until(lambda: process.check() or stored(2)())

    # Its worker and sink also serve a replay from another process.
    lines = json.dumps({"type": "ADDED", "object": pod("c", nodeName="n0"), "time": "2026-03-02T09:00:00Z"})
    replay = ("replay", "-", "--data", data_folder, *kafka.options())
    await asyncio.to_thread(cli, *replay, "--cluster", "past", stdin=lines)
    assert stored(3)()
    assert process.stop() == 0


def test_a_process_that_cannot_reach_kafka_says_so_retries_and_stops_when_asked(tmp_path, closed_port):
    with Running("worker", ["--role", "worker", "--kafka", f"127.0.0.1:{closed_port}"], tmp_path) as process:
        process.wait_until(lambda: metric(process, "slotstream_retries_total") >= 2)
        assert f"cannot reach Kafka at 127.0.0.1:{closed_port}" in process.get("/readyz")[1]
        assert process.stop() == 0
        assert "Traceback" not in process.log.read_text()


def test_a_bad_policy_is_refused_at_start(cli, tmp_path, closed_port):
    (config := tmp_path / "config.yaml").write_text("scheduling: {tiers: [[gnag]]}")
    with pytest.raises(InvalidInputError, match="gnag"):
        cli("run", "--role", "worker", "--kafka", f"127.0.0.1:{closed_port}", "--config", config)


def test_a_role_needs_kafka(cli):
    with pytest.raises(InvalidInputError, match="--role sink needs --kafka"):
        cli("run", "--role", "sink")
