import json

from streams.timestamps import HOUR
from tests.support.builders import node
from tests.support.recordings import MONDAY, jsonl, line, pod

CONFIG = """
scheduling:
  fairShare: {halfLife: 1d}
  budgets:
    - {user: "*", gpuHours: 10, period: weekly, whenSpent: stop}
    - {queue: default, gpuHours: 100}
"""


def test_a_later_replay_remembers_and_the_reports_agree_with_usage(cli, tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    common = ("--data", tmp_path / "data", "--config", tmp_path / "config.yaml")
    ended, later = MONDAY + 3 * HOUR, MONDAY + 27 * HOUR
    past = [line("ADDED", node("n0"), MONDAY), line("DELETED", pod("old", "alice", 4, end=ended), ended)]
    cli("replay", "-", *common, stdin=jsonl(past))
    waiting = [line("ADDED", pod(user, user, start=later, node=None), later) for user in ("alice", "bob")]

    cli("replay", "-", "--mode", "shadow", "--events", tmp_path / "events", *common, stdin=jsonl(waiting))

    events = [json.loads(each) for each in (tmp_path / "events").read_text().splitlines()]
    by_type = {each["type"].rpartition(".")[2]: each for each in events}
    (used,) = json.loads(cli("usage", "-o", "json", *common))
    assert by_type["placed"]["subject"] == "bob/bob"
    assert by_type["budget-warning"]["data"]["gpuHours"] == used["gpuHours"] == 12
    explained = " ".join(cli("explain", "alice/alice", *common).split())
    assert "Reason: BudgetSpent" in explained
    assert "Past use: the queue 5.75, alice 5.75 GPU-hours, halving every 1d" in explained
    assert "the user alice has used 12 of 10 GPU-hours in 2026-W10; spent: no job starts until" in explained
    assert "bob" not in explained
    shown = " ".join(cli("top", "queue", "default", *common).split())
    assert "the queue default 2026-03 12.00 100.00 open" in shown
    assert shown.endswith("default alice 5.75")


def test_use_from_observe_mode_counts_for_the_queue_that_its_namespace_is_given(cli, tmp_path):
    config, data = tmp_path / "config.yaml", ("--data", tmp_path / "data")
    config.write_text("""
scheduling:
  queues: [{name: research}]
  namespaces: {ml: {defaultQueue: research}}
  budgets: [{queue: research, gpuHours: 100}, {queue: default, gpuHours: 100}]
""")
    hours = [MONDAY + number * HOUR for number in range(8)]
    observed = [
        line("ADDED", node("n0"), hours[0]),
        line("ADDED", pod("runs-on", gpus=2), hours[0]),
        line("DELETED", pod("ended", gpus=4, end=hours[3]), hours[3]),
        line("DELETED", pod("elsewhere", "ops", end=hours[3]), hours[3]),
    ]
    cli("replay", "-", *data, stdin=jsonl(observed))

    def spent(*lines):
        cli("replay", "-", "--mode=shadow", "--config", config, *data, stdin=jsonl(lines))
        queues = json.loads(cli("top", "queue", "-ojson", *data))
        return {each["queue"]: each["history"]["budgets"][0]["gpuHours"] for each in queues}

    chosen = pod("chose-default", start=hours[5])
    chosen["metadata"]["labels"] = {"slotstream/queue": "default"}
    assert spent(line("ADDED", node("n1"), hours[4])) == {"research": 12 + 8, "default": 3}
    spent(line("ADDED", chosen, hours[5]), line("ADDED", node("n2"), hours[6]))
    assert spent(line("ADDED", node("n3"), hours[7])) == {"research": 12 + 14, "default": 3 + 2}
    held = json.loads(cli("sql", "SELECT queue FROM allocations WHERE pod = 'runs-on'", "-ojson", *data))
    assert held == [{"queue": "research"}]
