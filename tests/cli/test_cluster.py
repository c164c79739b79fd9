import json

import pytest

from streams.errors import InvalidInputError
from streams.pipeline.sqlite_store import SqliteStore
from streams.timestamps import HOUR, format_time
from tests.support.recordings import (
    MONDAY,
    generated_runs,
    jsonl,
    line,
    plain_sums,
    pod,
    reported_sums,
    watch_events,
)
from tests.support.warehouse import allocation


@pytest.fixture
def data(warehouse, data_folder):
    return ("--data", data_folder)


def listed(cli, data):
    return {row["cluster"]: row for row in json.loads(cli("cluster", "list", "-o", "json", *data))}


def replay_an_hour(cli, data, cluster, name="a"):
    lines = [line("ADDED", pod(name, gpus=2), MONDAY), {"time": format_time(MONDAY + HOUR)}]
    cli("replay", "-", "--cluster", cluster, *data, stdin=jsonl(lines))


def test_list_shows_each_names_hours_and_which_names_share_pods(cli, data):
    for cluster, name in ("one", "a"), ("two", "a"), ("other", "b"):
        replay_an_hour(cli, data, cluster, name)
    rows = {name: (row["gpuHours"], row["sharesPodsWith"]) for name, row in listed(cli, data).items()}
    assert rows == {"one": (2, ["two"]), "two": (2, ["one"]), "other": (2, [])}
    assert "2026-03-02T01:00:00Z" in cli("cluster", "list", *data)


def test_a_renamed_cluster_goes_on_as_if_it_had_always_had_that_name(cli, data, warehouse):
    runs = generated_runs(30)
    lines = watch_events(runs)
    cli("replay", "-", "--cluster", "old", *data, stdin=jsonl(lines[:30]))
    cli("cluster", "rename", "old", "new", *data)
    cli("replay", "-", "--cluster", "new", *data, stdin=jsonl(lines[30:]))

    assert [(row["cluster"], row["sharesPodsWith"]) for row in listed(cli, data).values()] == [("new", [])]
    assert reported_sums(cli, "--cluster", "new", *data) == pytest.approx(plain_sums(runs))
    events = warehouse.query("SELECT id, source, type, data FROM all_scheduling_events")
    assert sum(event["type"] == "slotstream.job.submitted" for event in events) == 30
    assert "old" not in str(events)


def test_rows_that_wait_for_clickhouse_are_renamed_too(cli, data, data_folder):
    replay_an_hour(cli, data, "old")
    with SqliteStore(data_folder, "old") as state:
        state.save([], [allocation("waiting", MONDAY, cluster="old")], [])
    cli("cluster", "rename", "old", "new", *data)
    with SqliteStore(data_folder, "new") as state:
        assert state.read_outbox().records == [allocation("waiting", MONDAY, cluster="new")]


def test_a_deleted_cluster_leaves_nothing_and_its_name_is_free(cli, data, data_folder):
    replay_an_hour(cli, data, "kept", "a")
    replay_an_hour(cli, data, "gone", "b")
    cli("cluster", "delete", "gone", "--yes", *data)
    assert listed(cli, data).keys() == {"kept"}
    assert reported_sums(cli, *data) == {("2026-03-02", "ml"): 2}
    assert [each.name for each in (data_folder / "state").iterdir()] == ["kept.sqlite"]


def test_mistakes_are_refused_and_change_nothing(cli, data, data_folder, tmp_path):
    (config := tmp_path / "config.yaml").write_text("billing: {prices: [{cluster: one, gpuHour: 2}]}")
    replay_an_hour(cli, (*data, "--config", config), "one", "a")
    replay_an_hour(cli, data, "two", "b")
    before = listed(cli, data)
    for words, cause in {
        "delete one": "its 2.00 GPU-hours for good: add --yes",
        "delete three --yes": "no cluster three; it has one, two",
        "delete ../one --yes": "use up to 63 letters",
        "rename two one": "already has a cluster one",
        "rename two a/b": "use up to 63 letters",
        "rename one three": "prices are for cluster one only",
    }.items():
        with pytest.raises(InvalidInputError, match=cause):
            cli("cluster", *words.split(), *data)
    with SqliteStore(data_folder, "one"), pytest.raises(InvalidInputError, match="cluster one is live"):
        cli("cluster", "delete", "one", "--yes", *data)
    assert listed(cli, data) == before
