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
