"""Retention, backups and restoring."""

import gzip

import pytest

from streams.errors import InvalidInputError, UnreachableError
from streams.messages.events import Finished, Submitted
from streams.messages.records import DeadLetter, Gap, QueueState
from streams.settings import Settings
from streams.settings.warehouse import RetentionSettings
from streams.timestamps import DAY
from streams.warehouse import open_warehouse
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.queries.clusters import VIEW_COLUMNS
from tests.support.warehouse import allocation, job_event, mark, node_change, store_billing

MONTH = RetentionSettings(allocations="30d", events="30d")


def fill(warehouse):
    """The cutoff falls on day 70. Parts too large to merge keep the versions apart, yet allow deletions."""
    warehouse.execute(
        "ALTER TABLE ledger_allocations MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1"
    )
    warehouse.store([allocation(uid, DAY) for uid in ("open", "old", "recent")])
    warehouse.store([allocation("extended", DAY, 2 * DAY), allocation("shortened", DAY, 90 * DAY)])
    warehouse.store(
        [
            allocation("old", DAY, 2 * DAY),
            allocation(
                "recent", DAY, 80 * DAY, gpu_denominator=7, labels=["a=\n'"], gpu_details={"cards": [1]}
            ),
            allocation("extended", DAY, 90 * DAY, version=3),
            allocation("shortened", DAY, 2 * DAY, version=3),
            allocation("unwatched", DAY, 2 * DAY, cluster="other"),
            *(node_change("stays", day * DAY, day) for day in (1, 2, 80)),
            *(node_change("gone", day * DAY, present=day == 1) for day in (1, 2)),
            *(QueueState(cluster="test", queue="q", time=day * DAY) for day in (1, 2)),
            *(Gap(cluster="test", start=day * DAY, end=day * DAY + 1) for day in (1, 80)),
            DeadLetter(cluster="test", place="here", cause="bad"),
            mark(100 * DAY),
            mark(3 * DAY, "other"),
        ],
        [
            job_event(Submitted, "done", DAY),
            job_event(Finished, "done", 2 * DAY),
            job_event(Submitted, "waits", DAY),
        ],
    )


def values(warehouse, sql):
    return sorted(value for row in warehouse.query(sql) for value in row.values())


def test_retention_keeps_what_is_open_or_recent_and_revives_nothing(warehouse, monkeypatch):
    fill(warehouse)
    apply_retention(warehouse, RetentionSettings())
    assert len(values(warehouse, "SELECT uid FROM ledger_allocations")) == 10
    execute, versions = warehouse.execute, "SELECT (uid, until_ms) FROM allocations"
    true = values(warehouse, versions)

    def execute_and_fail(*arguments):
        execute(*arguments)
        raise UnreachableError("down")

    monkeypatch.setattr(warehouse, "execute", execute_and_fail)
    for _ in range(2):
        with pytest.raises(UnreachableError):
            apply_retention(warehouse, MONTH)
        assert all(version in true for version in values(warehouse, versions))
    monkeypatch.undo()
    apply_retention(warehouse, MONTH)
    assert values(warehouse, "SELECT uid FROM allocations") == ["extended", "open", "recent", "unwatched"]
    assert values(warehouse, "SELECT (node, gpus) FROM ledger_nodes") == [["stays", 2], ["stays", 80]]
    assert values(warehouse, "SELECT time_ms FROM queue_states") == [2 * DAY]
    assert values(warehouse, "SELECT start_ms FROM gaps") == [80 * DAY]
    assert values(warehouse, "SELECT job FROM jobs") == ["waits"]


def contents(folder):
    with open_warehouse(folder, None, Settings()) as warehouse:
        views = {row["view"] for row in warehouse.query(VIEW_COLUMNS)} - {"daily_usage"}
        return {view: sorted(map(repr, warehouse.query(f"SELECT * FROM {view}"))) for view in views}


def test_a_restored_backup_shows_the_same_in_every_view(cli, data_folder, tmp_path):
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        store_billing(warehouse, {"prices": [{"gpuHour": 0.1}]})
        fill(warehouse)
    cli("backup", tmp_path / "backup", "--data", data_folder)
    for _ in range(2):
        cli("restore", tmp_path / "backup", "--data", tmp_path / "restored")
    restored = contents(tmp_path / "restored")
    assert restored == contents(data_folder)
    assert restored["prices"] and restored["jobs"]

    whole = (tmp_path / "backup").read_bytes()
    text = gzip.decompress(whole)
    for content, cause in [
        (whole[:-20], "not a whole"),
        (gzip.compress(text.removesuffix(b"[]\n")), "ends early"),
        (b"", "not a whole"),
        (text, "not a whole"),
        (gzip.compress(text.replace(b'"v":1', b'"v":2', 1)), "newer slotstream"),
        (gzip.compress(text.replace(b'["ledger_gaps"]', b'["x; y"]')), "unknown table"),
    ]:
        (tmp_path / "damaged").write_bytes(content)
        with pytest.raises(InvalidInputError, match=cause):
            cli("restore", tmp_path / "damaged", "--data", tmp_path / "untouched")
    assert not (tmp_path / "untouched").exists()


def test_restoring_into_a_later_history_leaves_nothing_open_for_ever(cli, warehouse, data_folder, tmp_path):
    warehouse.store([allocation("ended-since", DAY), allocation("still-runs", DAY), mark(3 * DAY)])
    cli("backup", tmp_path / "backup", "--data", data_folder)
    warehouse.execute("TRUNCATE TABLE ledger_allocations")
    warehouse.store([allocation("still-runs", DAY), mark(9 * DAY)])
    cli("restore", tmp_path / "backup", "--data", data_folder)
    assert values(warehouse, "SELECT (uid, hours, estimated) FROM allocations") == [
        ["ended-since", 48, True],
        ["still-runs", 192, False],
    ]
