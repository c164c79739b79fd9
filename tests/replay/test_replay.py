import asyncio
import json
import signal
import subprocess
import sys

import msgspec
import pytest

from streams.agents.worker import Worker
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.kafka.transport import KafkaTransport
from streams.messages.frames import Frame, Put
from streams.messages.records import Mark
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.sqlite_store import SqliteStore
from streams.timestamps import DAY, HOUR, format_time
from tests.support.connector import running
from tests.support.recordings import (
    MONDAY,
    generated_runs,
    jsonl,
    ledger,
    line,
    philly_runs,
    plain_sums,
    pod,
    reported_sums,
    watch_events,
)
from tests.support.servers.kafka import eventually
from tools.stack.manifests import node
from tools.stack.processes import wait_until


@pytest.fixture
def write(tmp_path):
    def write(lines, name="events.jsonl"):
        (tmp_path / name).write_text(jsonl(lines))
        return tmp_path / name

    return write


@pytest.fixture
def data(warehouse, data_folder):
    return ("--data", data_folder)


@pytest.fixture(params=["embedded", "kafka"])
def path(request):
    """The options that choose the path."""
    return request.getfixturevalue("kafka").options() if request.param == "kafka" else []


def test_both_paths_give_one_ledger_and_one_list_of_events(cli, write, data, warehouse, kafka, tmp_path):
    runs = generated_runs(1500)
    waiting = [line("ADDED", pod(f"w{n}", gpus=8, node=None), MONDAY + 9 * DAY) for n in range(6)]
    file = write(watch_events(runs) + waiting)
    for cluster, options in ("here", []), ("there", kafka.options()):
        out = ("--events", tmp_path / cluster)
        cli("replay", file, "--mode", "shadow", "--cluster", cluster, *out, *data, *options)
        assert reported_sums(cli, "--cluster", cluster, *data) == pytest.approx(plain_sums(runs))

    assert ledger(warehouse, "here") == ledger(warehouse, "there")
    here, there = (
        [(event["type"], event["subject"], event["time"]) for event in map(json.loads, text.splitlines())]
        for text in ((tmp_path / name).read_text() for name in ("here", "there"))
    )
    assert here == there
    assert sum(kind == "slotstream.job.finished" for kind, *_ in here) == 1500
    assert sum(kind == "slotstream.job.placed" for kind, *_ in here) == 4


def test_replaying_twice_changes_nothing(cli, write, data, warehouse, path):
    file = write(watch_events(generated_runs(60))[:-20])
    stored = []
    for _ in range(2):
        cli("replay", file, *data, *path)
        counts = warehouse.query("SELECT count() FROM scheduling_events UNION ALL SELECT count() FROM jobs")
        stored.append((ledger(warehouse, "default"), sorted(map(str, counts))))
    assert stored[0] == stored[1]
    assert warehouse.query("SELECT count() AS n FROM allocations WHERE open")[0]["n"] > 0


def test_a_later_recording_continues_the_earlier_one(cli, write, data, warehouse):
    runs = generated_runs(200)
    lines = watch_events(runs)
    cli("replay", write(lines, "whole"), "--cluster", "whole", *data)
    for part in lines[:200], lines[200:]:
        cli("replay", "-", "--cluster", "parts", *data, stdin=jsonl(part))
    assert (
        ledger(warehouse, "parts")["ledger_allocations"] == ledger(warehouse, "whole")["ledger_allocations"]
    )
    assert reported_sums(cli, "--cluster", "parts", *data) == pytest.approx(plain_sums(runs))


def test_bad_input_is_reported_by_line_and_the_rest_is_stored(cli, tmp_path, data, path, monkeypatch):
    notes = []
    monkeypatch.setattr("streams.cli.commands.replay.note", notes.append)
    greedy = pod("greedy")
    greedy["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "plenty"
    good = [line("ADDED", each, MONDAY) for each in (node("n0"), pod("a", gpus=2), greedy)]
    file = tmp_path / "events.jsonl"
    file.write_text(jsonl(good) + "{oops\n" + jsonl([{"time": format_time(MONDAY + 3 * HOUR)}]))

    with pytest.raises(SlotstreamError, match=r"2 of the lines or objects"):
        cli("replay", file, *data, *path)

    by_place = dict(note.split(": ", 1) for note in notes if ": " in note)
    assert "plenty" in by_place[f"{file} line 3"]
    assert "invalid JSON" in by_place[f"{file} line 4"]
    assert reported_sums(cli, *data) == {("2026-03-02", "ml"): 6}


def test_a_live_clusters_name_is_refused(cli, write, data, warehouse, path):
    warehouse.store([Mark(cluster="prod", healthy=MONDAY, live=True)])
    with pytest.raises(InvalidInputError, match="cluster prod is live"):
        cli("replay", write([line("ADDED", pod("a"), MONDAY)]), "--cluster", "prod", *data, *path)
    assert not warehouse.query("SELECT 1 FROM allocations")


def test_a_cluster_that_another_process_runs_is_refused(cli, write, data, data_folder):
    with (
        SqliteStore(data_folder, "default"),
        pytest.raises(InvalidInputError, match="live in another process"),
    ):
        cli("replay", write(watch_events(generated_runs(1))), *data)


def test_interrupting_a_watch_stores_what_it_has_sent(cli, data_folder, tmp_path):
    command = [
        sys.executable,
        "-m",
        "streams",
        "replay",
        "-",
        "--data",
        data_folder,
        "--events",
        tmp_path / "out",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "out").exists, "replay to start")
        process.stdin.write(jsonl([line("ADDED", pod("a"), MONDAY), {"time": format_time(MONDAY + HOUR)}]))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert reported_sums(cli, "--data", data_folder) == {("2026-03-02", "ml"): 1}


def test_events_may_not_overwrite_the_input(cli, write, data):
    file = write([line("ADDED", pod("a"), MONDAY)])
    with pytest.raises(InvalidInputError, match="would overwrite"):
        cli("replay", file, "--events", file, *data)
    assert file.read_text()


def test_an_unreachable_kafka_is_named(cli, write, data, closed_port):
    with pytest.raises(UnreachableError, match=f"cannot reach Kafka at 127.0.0.1:{closed_port}"):
        cli("replay", write(watch_events(generated_runs(1))), "--kafka", f"127.0.0.1:{closed_port}", *data)


def test_an_unreachable_clickhouse_is_named(cli, write, tmp_path, closed_port):
    with pytest.raises(UnreachableError, match=f"ClickHouse at http://127.0.0.1:{closed_port}"):
        cli(
            "replay",
            write(watch_events(generated_runs(1))),
            "--clickhouse",
            f"http://127.0.0.1:{closed_port}",
            "--data",
            tmp_path,
        )


@pytest.mark.timeout(900)
def test_the_philly_trace_adds_up_on_both_paths(cli, write, data, warehouse, kafka, shared_data):
    runs = philly_runs(shared_data)
    file, expected = write(watch_events(runs, nodes=200)), plain_sums(runs)
    assert len(runs) == 82_247
    for cluster, options in ("here", []), ("there", kafka.options()):
        cli("replay", file, "--cluster", cluster, *data, *options)
        reported = reported_sums(cli, "--cluster", cluster, *data)
        assert round(sum(reported.values()), 3) == 978_078.473
        assert reported == pytest.approx(expected, rel=1e-9)
    assert ledger(warehouse, "here") == ledger(warehouse, "there")


def test_a_file_of_queues_without_any_time_can_be_looked_at(cli, data):
    queue = (
        "{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: team}, spec: {weight: 2}}"
    )
    cli("replay", "-", *data, stdin=f"---\n{queue}")
    queues = json.loads(cli("top", "queue", "-o", "json", *data))
    assert {each["queue"]: each["weight"] for each in queues}["team"] == 2


async def test_a_replay_leaves_the_frames_of_a_live_cluster_to_its_workers(
    cli, write, data, warehouse, kafka
):
    async with kafka.client(partitions=1) as client:
        live = KafkaTransport(client, "prod", "observe")
        put = Put("Pod", msgspec.Raw(json.dumps(pod("theirs"))))
        frame = Frame(cluster="prod", term=1, sequence=1, time=MONDAY, healthy=MONDAY, events=[put])
        await live.send(frame)
        file = write([line("ADDED", pod("ours"), MONDAY)])
        await asyncio.to_thread(cli, "replay", file, "--cluster", "past", *data, *kafka.options())
        assert warehouse.query("SELECT pod FROM allocations") == [{"pod": "ours"}]
        assert await client.committed(client.topics.worker_group, live.frames) == 0

        async def caught_up():
            # The worker adds a frame with its policy.
            return await client.committed(client.topics.worker_group, live.frames) == 3

        async with running(Worker(client, LiveSettings(kafka.settings())).run()):
            await eventually(caught_up)
    records = [json.loads(record.value) for record in await kafka.records("ledger")]
    assert [each["pod"] for each in records if each["type"] == "allocation"] == ["ours", "theirs"]
