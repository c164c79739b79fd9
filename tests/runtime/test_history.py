"""An operator's slips, with real processes on kube-apiserver and Apache Kafka."""

import json
import shutil
import socket
import time
from contextlib import contextmanager

import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.warehouse import open_warehouse
from tests.support.servers.kafka import Running
from tests.support.warehouse import allocation, mark
from tools.stack.control_plane import control_plane
from tools.stack.manifests import node, pod
from tools.stack.processes import wait_until


@pytest.fixture
def column(cli, data_folder):
    """The values of a query of one column, read through whichever process holds the folder."""

    def column(sql):
        rows = json.loads(cli("sql", sql, "--data", data_folder, "-o", "json"))
        return sorted(value for row in rows for value in row.values())

    return column


@pytest.fixture
def run(kube, data_folder, tmp_path):
    @contextmanager
    def run(*options, kubeconfig=kube.kubeconfig):
        with Running(
            "run", ["--kubeconfig", kubeconfig, "--data", data_folder, *options], tmp_path
        ) as process:
            process.wait_until_ready()
            yield process
            assert process.stop() == 0

    return run


def refusal(kube, tmp_path, *options):
    with Running("refused", ["--kubeconfig", kube.kubeconfig, *options], tmp_path) as process:
        wait_until(lambda: "slotstream: " in process.log.read_text(), "a refusal")
        return process.log.read_text()


def wait_for(column, sql, expected):
    wait_until(lambda: column(sql) == expected, f"{sql} to give {expected}")


OPEN = "SELECT pod FROM all_allocations WHERE open"


def test_a_second_name_is_refused_until_the_cluster_is_renamed(kube, run, column, cli, data_folder, tmp_path):
    data = ("--data", data_folder)
    for each in node("n0"), pod("a", nodeName="n0"):
        kube.create(each)
    for name in "past", "older":
        snapshot = {"type": "ADDED", "object": kube.get(pod("a")), "time": "2099-01-01T00:00:00Z"}
        cli("replay", "-", "--cluster", name, *data, stdin=json.dumps(snapshot))

    with run("--cluster", "prod"):
        wait_for(column, "SELECT cluster FROM clusters WHERE uid != ''", ["prod"])
        cli("cluster", "rename", "past", "future", *data)
        cli("cluster", "delete", "older", "--yes", *data)
        for words in ("delete", "prod", "--yes"), ("rename", "prod", "main"):
            with pytest.raises(InvalidInputError, match="cluster prod is live"):
                cli("cluster", *words, *data)
    assert "already known as prod" in refusal(kube, tmp_path, *data)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = ("--clickhouse", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "already known as prod" in refusal(kube, tmp_path, *data, *down)
    assert column("SELECT cluster FROM clusters") == ["future", "prod"]

    cli("cluster", "rename", "prod", "main", *data)
    kube.create(pod("b", nodeName="n0"))
    with run("--cluster", "main"):
        wait_for(column, "SELECT concat(cluster, '/', pod) FROM allocations", ["main/a", "main/b"])


def test_a_history_without_cluster_uids_is_recognized_by_its_pods(kube, data_folder, tmp_path):
    uid = kube.create(pod("a", nodeName="n0"))["metadata"]["uid"]
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        warehouse.store(
            [allocation(uid, "2026-03-02", cluster="prod"), mark("2026-03-03", "prod", live=True)]
        )
    assert "already known as prod" in refusal(kube, tmp_path, "--data", data_folder)


def test_moving_to_kafka_and_back_ends_what_was_deleted_at_the_last_mark(
    kube, kafka, run, column, cli, data_folder, tmp_path
):
    for each in node("n0"), pod("early", nodeName="n0"), pod("stays", nodeName="n0"):
        kube.create(each)
    with run():
        wait_for(column, "SELECT live FROM clusters", [True])
    for each in node("n1"), pod("late", nodeName="n1"), pod("waits"):
        kube.create(each)
    [first_mark] = column("SELECT mark_ms FROM clusters")
    with run(*kafka.options()):
        wait_for(column, "SELECT job FROM jobs", ["early", "late", "stays", "waits"])
        wait_for(column, f"SELECT mark_ms > {first_mark} FROM clusters", [1])
        with pytest.raises(InvalidInputError, match="cluster default is live"):
            cli("cluster", "delete", "default", "--yes", "--data", data_folder)
    for each in pod("early"), pod("late"), pod("waits"), node("n1"):
        kube.delete(each, grace_seconds=0)
    [last_mark] = column("SELECT mark_ms FROM clusters")

    with run():
        wait_for(column, "SELECT job FROM jobs WHERE state != 'finished'", ["stays"])
    assert column(OPEN) == ["stays"]
    assert column("SELECT end_ms FROM allocations WHERE estimated") == [last_mark] * 2
    assert column("SELECT node FROM node_capacity WHERE end_ms IS NULL") == ["n0"]

    # A connector on its own has no history to ask, so the topics must know the name.
    alone = (*kafka.options(), "--role", "connector", "--cluster", "second")
    assert "already known as default" in refusal(kube, tmp_path, *alone)
    cli("cluster", "rename", "default", "second", "--data", data_folder, *kafka.options())
    kafka.start("renamed", "--kubeconfig", kube.kubeconfig, *alone).wait_until_ready()


def test_a_cluster_that_is_rebuilt_under_its_name_is_listed_again_in_every_kind(kube, run, column):
    for each in node("old"), pod("before", nodeName="old"):
        kube.create(each)
    with run():
        wait_for(column, "SELECT live FROM clusters", [True])
    with control_plane() as rebuilt:
        for each in node("new"), pod("after", nodeName="new"):
            rebuilt.create(each)
        with run(kubeconfig=rebuilt.kubeconfig):
            wait_for(column, OPEN, ["after"])
            assert column("SELECT node FROM node_capacity WHERE end_ms IS NULL") == ["new"]
            assert column("SELECT job FROM jobs WHERE state != 'finished'") == ["after"]

            # And once more, behind the same address and while it is being watched.
            for server in rebuilt.apiserver, rebuilt.etcd:
                server.kill()
            stopped = time.time() * 1000
            shutil.rmtree(rebuilt.folder / "etcd")
            for server in rebuilt.etcd, rebuilt.apiserver:
                server.start()
            rebuilt.wait_until_ready()
            for each in node("third"), pod("last", nodeName="third"):
                rebuilt.create(each)
            wait_for(column, OPEN, ["last"])
            wait_for(column, "SELECT node FROM node_capacity WHERE end_ms IS NULL", ["third"])
            assert column("SELECT max(end_ms) FROM node_capacity WHERE node = 'new'")[0] <= stopped
