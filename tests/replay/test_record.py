import gzip
import io
import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import pytest

from streams.errors import InvalidInputError, UnreachableError
from streams.messages.frames import Delete, Frame, ListBegin, ListEnd, Put, Unreadable
from streams.replay.recordings.writer import Recorder
from streams.timestamps import SECOND, format_time
from tools.stack.manifests import node, pod
from tools.stack.processes import free_ports


def put(name, **metadata):
    return Put("Pod", msgspec.Raw(json.dumps({"metadata": {"name": name, "uid": name, **metadata}}).encode()))


def listed(*items):
    return [ListBegin("Pod", "l"), *items, ListEnd("Pod", "l", len(items))]


def recorded(*frames):
    """Each frame is (time, healthy, events), in seconds."""
    out = io.BytesIO()
    recorder = Recorder(out)
    for time, healthy, events in frames:
        recorder.write(
            Frame(cluster="", term=1, sequence=1, time=time * SECOND, healthy=healthy * SECOND, events=events)
        )
    return [json.loads(line) for line in out.getvalue().splitlines()]


def summary(lines):
    return [(line["type"], line["object"]["metadata"]["name"]) for line in lines if "type" in line]


def test_a_relist_records_only_what_changed_and_when_the_missing_were_last_seen():
    lines = recorded(
        (1, 0, listed(put("same"), put("changed"), put("gone"), put("odd"))),
        (62, 60, []),
        (600, 60, []),
        (
            900,
            60,
            listed(put("same"), put("changed", labels={"a": "b"}), Unreadable("Pod", "odd", "too big")),
        ),
    )
    assert lines[4] == {"time": format_time(60 * SECOND)}
    assert summary(lines[5:]) == [("MODIFIED", "changed"), ("DELETED", "gone")]
    assert (len(lines), lines[-1]["lastSeen"], lines[-1]["time"]) == (
        7,
        lines[4]["time"],
        format_time(900 * SECOND),
    )


def test_a_deletion_that_was_learnt_late_keeps_its_last_sighting():
    late = Delete("Pod", put("a").object, last_seen=5 * SECOND)
    assert recorded((1, 0, listed(put("a"))), (90, 5, [late]))[-1]["lastSeen"] == format_time(5 * SECOND)


def test_the_first_list_has_one_time_and_an_unfinished_one_deletes_nothing():
    begin, a, b, end = listed(put("a"), put("b"))
    lines = recorded((1, 0, [begin, a]), (2, 0, [b, end]), (3, 1, [begin, a]))
    assert summary(lines) == [("ADDED", "a"), ("ADDED", "b")]
    assert lines[0]["time"] == lines[1]["time"]


@pytest.mark.parametrize("name", ["events.jsonl", "events.jsonl.gz", "events.jsonl.zst"])
def test_replay_reads_a_recording(kube, cli, tmp_path, name):
    kube.create(node("a"))
    kube.create(pod("train", gpus=3, nodeName="a"))
    cli("record", tmp_path / name, "--kubeconfig", kube.kubeconfig, "--duration", "0")
    assert (tmp_path / name).read_bytes().startswith(b"{") == name.endswith("jsonl")
    cli("replay", tmp_path / name, "--data", tmp_path / "data")
    rows = cli("sql", "SELECT node, gpus FROM allocations", "--data", tmp_path / "data", "-o", "json")
    assert json.loads(rows) == [{"node": "a", "gpus": 3}]


def test_records_changes_to_standard_output_as_they_happen(kube):
    kube.create(pod("first"))
    with start_recording(kube, "-") as process:
        lines = map(json.loads, process.stdout)
        next(line for line in lines if summary([line]) == [("ADDED", "first")])
        kube.delete(pod("first"))
        next(line for line in lines if summary([line]) == [("DELETED", "first")])
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_sigterm_leaves_a_complete_compressed_file(kube, tmp_path):
    out = tmp_path / "events.gz"
    kube.create(pod("first"))
    with start_recording(kube, out) as process:
        next(line for line in process.stderr if b"is listed" in line)
        process.terminate()
        assert process.wait(60) == 0
    assert ("ADDED", "first") in summary(map(json.loads, gzip.decompress(out.read_bytes()).splitlines()))


@contextmanager
def start_recording(kube, out):
    command = [sys.executable, "-m", "streams", "record", out, "--kubeconfig", kube.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_mistakes_are_named_and_leave_files_alone(kube, cli, tmp_path):
    out = tmp_path / "events.jsonl"
    server = f"https://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(UnreachableError, match=server):
        cli("record", out, "--kubeconfig", kube.write_kubeconfig(tmp_path / "config", {}, server))
    with pytest.raises(InvalidInputError, match="not a duration"):
        cli("record", out, "--kubeconfig", kube.kubeconfig, "--duration", "soon")
    assert not out.exists()
    out.write_text("earlier")
    with pytest.raises(InvalidInputError, match="exists"):
        cli("record", out, "--kubeconfig", kube.kubeconfig)
    assert out.read_text() == "earlier"
