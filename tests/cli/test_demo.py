"""The demo's week, as the commands, the API and Grafana's panels show it."""

import csv
import json
import re
import signal
import subprocess
import sys
from collections import defaultdict

import pytest
from click.testing import CliRunner

from streams.cli import slotstream
from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.simulator.demo.week import store_week
from streams.simulator.demo.workload import plan_week
from streams.timestamps import DAY, format_time, parse_time
from streams.warehouse import open_warehouse
from tests.support.grafana import BOARDS, Viewer
from tests.support.servers.http import Server
from tests.support.warehouse import allocation, mark, node_change


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`demo --serve` as a process. Its folder is read through it, as chDB is locked."""
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-m", "streams", "demo", "--serve", "--listen", "0", "--data", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            printed = ""
            while not (found := re.search(r"The page is at (\S+)/", printed)):
                printed += (line := process.stdout.readline())
                assert line, printed
            yield folder, Server(found[1]), printed
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


@pytest.fixture
def week(served):
    with open_warehouse(served[0], None, Settings()) as relayed:
        yield relayed


@pytest.fixture
def ask(served, cli):
    return lambda *arguments: json.loads(cli(*arguments, "-o", "json", "--data", served[0]))


def test_it_prints_usage_and_nodes_and_serves_the_page(served, ask):
    _, server, printed = served
    top_user = ask("usage")[0]
    assert re.search(rf"{top_user['key']} +{top_user['gpuHours']:,.2f}", printed)
    assert re.search(r"a100-4 .*SchedulingDisabled", printed)
    assert "<title>slotstream</title>" in server.get("/")
    assert server.get("/api/v1/usage")["rows"][0] == top_user
    assert top_user["cost"] > 0


def test_the_week_ends_with_something_in_every_report(ask):
    jobs = {job["job"]: job for job in ask("top", "job")}
    assert jobs["accents"]["holdsGpusAfterFinishing"]
    assert ask("explain", "speech/dialects")["waiting"]["shortfalls"][0]["limit"] == "the queue speech"
    assert jobs["llm-70b"]["state"] == "waiting"
    assert ask("events", "--type", "preempted")
    nodes = [node for listed in ask("top", "node").values() for node in listed if node.get("totalGPUs")]
    assert len({node["dialect"] for node in nodes}) == 5
    assert jobs["scenes"]["allocatedGpus"] == 2
    assert sum(node["unhealthyGPUs"] for node in nodes) == 1
    held = sum(job["allocatedGpus"] for job in jobs.values())
    assert sum(node["allocatedGPUs"] for node in nodes) == pytest.approx(held, abs=0.1)


def test_no_node_is_ever_overfilled(week):
    sizes = {row["node"]: row["gpus"] for row in week.query("SELECT node, gpus FROM node_capacity")}
    held = defaultdict(float)
    changes = "allocations ARRAY JOIN [start_ms, until_ms] AS time, [gpus, -gpus] AS change"
    for row in week.query(f"SELECT node, change FROM {changes} ORDER BY time, change"):
        held[row["node"]] += row["change"]
        assert held[row["node"]] <= sizes[row["node"]] + 1e-6
    assert len(held) == 13


def test_every_grafana_panel_runs_and_agrees_with_the_commands(week, ask):
    [cluster] = week.query("SELECT mark_ms FROM clusters")
    start, end = cluster["mark_ms"] - 5 * DAY - 1234, cluster["mark_ms"] - 4321
    boards = {board: Viewer(week, board, start, end, label_name=["project"]).panels() for board in BOARDS}
    assert {title for panels in boards.values() for title, rows in panels.items() if not rows} == {
        *("Gaps", "Failed binds", "Messages set aside")
    }

    def report(*options):
        return {
            row["key"]: row
            for row in ask("usage", "--from", format_time(start), "--to", format_time(end), *options)
        }

    for key, title in (
        ("user", "Users"),
        ("label:project", "Label values"),
        ("pool", "Pools"),
        ("team", "Teams"),
    ):
        expected = {
            name: pytest.approx([row["gpuHours"], row["cost"]]) for name, row in report("--by", key).items()
        }
        assert {
            name: [hours, cost] for name, hours, cost, _ in map(dict.values, boards["usage"][title])
        } == expected
    total = report("--capacity", "--by", "total")["total"]
    for board, title in (
        ("usage", "GPU-hours by user"),
        ("usage", "GPU-hours by label"),
        ("queues", "GPU-hours by queue"),
    ):
        assert sum(row["value"] for row in boards[board][title]) == pytest.approx(total["allocatedGpuHours"])
    assert boards["capacity"]["GPU-hours"][0]["Capacity"] == pytest.approx(total["capacityGpuHours"])
    assert 0 < boards["efficiency"]["GPU-hours"][0]["Used"] < total["allocatedGpuHours"]
    waits = report("--waits", "--by", "total")["total"]
    assert boards["queues"]["Waits"][0]["95th percentile, minutes"] * 60 == pytest.approx(
        waits["p95WaitSeconds"]
    )


@pytest.fixture
def few_jobs(monkeypatch):
    plans = plan_week()[:20]
    monkeypatch.setattr("streams.simulator.demo.week.plan_week", lambda: plans)


def test_a_later_run_replaces_the_first(warehouse, few_jobs):
    def run(end):
        store_week(warehouse, "demo", parse_time(end), Settings().billing, lambda _: None)
        views = ("allocations", "node_capacity", "scheduling_events", "queue_states", "gpu_activity")
        counts = ", ".join(f"(SELECT count() FROM {view}) AS {view}_rows" for view in views)
        return warehouse.query(f"SELECT round(sum(gpu_hours), 6), {counts} FROM allocations")

    assert run("2026-03-08T00:00:00Z") == run("2026-03-20T10:17:00Z") == run("2026-03-01T00:00:00Z")


def test_its_teams_go_before_a_real_cluster_joins_it(cli, warehouse, data_folder, tmp_path, few_jobs):
    store_week(warehouse, "demo", parse_time("2026-03-08T00:00:00Z"), Settings().billing, lambda _: None)
    rules = "SELECT (SELECT count() FROM teams) AS teams, (SELECT count() FROM prices) AS prices"
    assert warehouse.query(rules) == [{"teams": 4, "prices": 6}]
    recording = tmp_path / "node.json"
    recording.write_text(
        json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "uid": "a"}})
    )
    cli("replay", recording, "--cluster", "real", "--data", data_folder)
    assert warehouse.query(rules) == [{"teams": 0, "prices": 6}]


def test_real_history_is_neither_replaced_nor_given_made_up_prices(cli, warehouse, data_folder, few_jobs):
    warehouse.store([node_change("n1", "2026-03-01"), allocation("real", "2026-03-01"), mark("2026-03-02")])
    with pytest.raises(InvalidInputError, match="no demo"):
        cli("demo", "--cluster", "test", "--data", data_folder)
    cli("demo", "--data", data_folder)

    rows = {
        row["key"]: row
        for row in json.loads(cli("usage", "--by", "cluster", "-o", "json", "--data", data_folder))
    }
    assert (rows["test"]["gpuHours"], rows["demo"]["cost"]) == (24, None)


@pytest.mark.parametrize("on_path", [False, True])
def test_its_suggestions_can_be_pasted(warehouse, data_folder, few_jobs, tmp_path, monkeypatch, on_path):
    script = tmp_path / "slotstream"
    script.touch(0o700)
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.setenv("PATH", str(tmp_path if on_path else tmp_path / "elsewhere"))
    program = "slotstream" if on_path else script

    notes = CliRunner().invoke(slotstream, ["demo", "--data", str(data_folder)]).stderr
    assert f"  {program} top job --data {data_folder}\n" in notes
    assert f"`{program} demo --serve --data {data_folder}`" in notes


def test_a_wrong_address_is_told_before_the_week_is_made(cli, tmp_path):
    with pytest.raises(InvalidInputError, match="give HOST:PORT"):
        cli("demo", "--serve", "--listen", "localhost", "--data", tmp_path / "week")
    assert not (tmp_path / "week").exists()


def test_the_week_simulated_under_its_own_policy_waits_as_it_did(ask, week, tmp_path):
    """The queues, selectors, time limits and nodes all come from the history."""
    (tmp_path / "policy.yaml").write_text("scheduling: {minRunTime: 20m}")
    options = ("--policy", tmp_path / "policy.yaml", "--placements", tmp_path / "pods.csv")

    (result,) = ask("simulate", "--trace", "history", "--nodes", "history", *options)

    (real,) = week.query("SELECT sum(start_ms - created_ms) / 1000 AS waited FROM allocations WHERE gpus > 0")
    with (tmp_path / "pods.csv").open() as file:
        waited = sum(
            float(pod["started"]) - float(pod["submitted"]) for pod in csv.DictReader(file) if pod["node"]
        )
    assert waited == pytest.approx(real["waited"], rel=0.1)
    assert result["meanWaitHours"] == pytest.approx(result["recordedMeanWaitHours"], rel=0.1)
    assert result["comparedJobs"] == result["jobs"]
