from zoneinfo import ZoneInfo

import msgspec
import pytest

from streams.errors import InvalidInputError, SlotstreamError
from streams.messages.events import Finished, Started, Submitted, Updated, Wait, Waiting
from streams.messages.records import DeadLetter, Gap, QueueState
from streams.settings import Settings
from streams.settings.scheduling import FairShareSettings, SchedulingSettings
from streams.timestamps import DAY, HOUR
from streams.warehouse import QueryError, open_warehouse
from streams.warehouse.admin.clusters import forget_cluster
from streams.warehouse.admin.migrations import migrate
from streams.warehouse.ingest.writer import RECORD_TABLES
from streams.warehouse.queries.clusters import live_clusters
from streams.warehouse.queries.past_usage import usage_snapshot
from tests.support.warehouse import (
    allocation,
    allow_merges,
    at,
    job_event,
    keep_versions_apart,
    mark,
    node_change,
)


def test_every_field_of_every_record_has_a_column(warehouse):
    for record, table in RECORD_TABLES.items():
        columns = warehouse.query("SELECT name FROM system.columns WHERE table = {t:String}", {"t": table})
        assert set(record.__struct_encode_fields__) - {row["name"] for row in columns} == {"v"}


def test_an_interrupted_migration_is_repeated_and_a_newer_schema_refused(warehouse, data_folder):
    warehouse.store([allocation("a", 0, HOUR)])
    warehouse.execute("TRUNCATE TABLE schema_migrations")
    warehouse.execute("DROP VIEW gaps")
    migrate(warehouse)
    assert warehouse.query("SELECT * FROM gaps") == []
    assert warehouse.query("SELECT gpu_hours FROM allocations") == [{"gpu_hours": 1}]
    warehouse.insert("schema_migrations", b'{"version": 999}')
    with pytest.raises(SlotstreamError, match=r"schema version 999.*upgrade"):
        open_warehouse(data_folder, None, Settings())


def test_the_views_show_the_winning_versions_in_any_order_of_arrival(warehouse):
    keep_versions_apart(warehouse)
    letter = DeadLetter(cluster="test", place="line 1", cause="bad")
    winners = [
        node_change("n", 0, 8, revision=1),
        Gap(cluster="test", start=0, end=2 * HOUR),
        mark(3 * HOUR, live=True),
    ]
    losers = [node_change("n", 0, 4), Gap(cluster="test", start=0, end=HOUR), mark(HOUR)]
    for records in winners, losers:
        warehouse.store(
            [*records, letter, QueueState(cluster="test", queue="q", time=5, allocated={"gpus": 0.5})]
        )
    warehouse.store(
        [node_change("n", HOUR, present=False), node_change("n", 2 * HOUR, 2), mark(0, "replayed")]
    )
    assert warehouse.query("SELECT end_ms, gpu_hours FROM node_capacity ORDER BY start_ms") == [
        {"end_ms": HOUR, "gpu_hours": 8},
        {"end_ms": None, "gpu_hours": 2},
    ]
    assert warehouse.query("SELECT hours FROM gaps") == [{"hours": 2}]
    assert warehouse.query("SELECT allocated FROM queue_states") == [{"allocated": {"gpus": 0.5}}]
    assert warehouse.query("SELECT place FROM dead_letters") == [{"place": "line 1"}]
    assert live_clusters(warehouse) == ["test"]
    allow_merges(warehouse)
    forget_cluster(warehouse, "test")
    assert warehouse.query("SELECT cluster FROM clusters UNION ALL SELECT cluster FROM gaps") == [
        {"cluster": "replayed"}
    ]


def test_an_open_allocation_is_held_but_free_until_its_own_cluster_has_a_mark(warehouse):
    warehouse.store([allocation("a", HOUR), mark(5 * HOUR, "other")])
    for healthy, hours in (0, 0), (3 * HOUR, 2):
        warehouse.store([mark(healthy)] if healthy else [])
        assert warehouse.query("SELECT open, gpu_hours FROM allocations") == [
            {"open": True, "gpu_hours": hours}
        ]


def test_events_keep_their_order_through_duplicates_and_make_jobs(warehouse):
    keep_versions_apart(warehouse)
    wait = Wait(
        cluster="test",
        mode="bind",
        job_uid="z",
        queue="default",
        user="alice",
        reason="GpusInUse",
        message="m",
        nodes={},
        expected_start=None,
    )
    events = [
        job_event(Submitted, "z", 0),
        Waiting(id="w", source="s", subject="ml/z", time="1970-01-01T00:00:00Z", data=wait),
        job_event(Updated, "z", 0, queue="moved", training={"phase": "Created"}),
        job_event(Submitted, "a", 0),
        job_event(Started, "a", 90_000, submitted=1000),
        job_event(Finished, "a", HOUR, submitted=1000, started=90_000),
    ]
    warehouse.store(events=events)
    warehouse.store(events=events[4::-1])
    stored = warehouse.query("SELECT id FROM scheduling_events ORDER BY position")
    assert [row["id"] for row in stored] == [event.id for event in events]
    columns = "job, state, queue, wait_seconds, finished_ms, outcome, waiting_reason, training"
    assert [tuple(row.values()) for row in warehouse.query(f"SELECT {columns} FROM jobs ORDER BY job")] == [
        ("a", "finished", "default", 89, HOUR, "succeeded", "", ""),
        ("z", "waiting", "moved", None, None, "", "GpusInUse", '{"phase":"Created"}'),
    ]


def test_a_bad_message_is_set_aside_and_the_rest_stored(warehouse):
    records = [allocation(f"p{number}", 0, HOUR) for number in range(10)]
    records[3].gpu_numerator, records[7].user = "many", "\ud800"
    event = msgspec.structs.replace(job_event(Submitted, "j", 0), time="noon")
    assert len(warehouse.store(records, [event])) == 3
    assert warehouse.query("SELECT sum(gpu_hours) AS hours FROM allocations") == [{"hours": 8}]
    assert len(warehouse.query("SELECT cause FROM dead_letters")) == 3


def test_a_fault_of_the_warehouse_sets_nothing_aside_and_holds_back_the_mark(warehouse):
    warehouse.execute("DROP TABLE ledger_allocations")
    with pytest.raises(QueryError):
        warehouse.store([mark(HOUR), allocation("a", 0)])
    assert warehouse.query("SELECT cluster FROM clusters UNION ALL SELECT cluster FROM dead_letters") == []


def test_the_usage_snapshot_decays_and_follows_the_zone(warehouse):
    zone, until = ZoneInfo("Asia/Tokyo"), at("2026-04-02T03:00")  # Thursday noon there.
    settings = SchedulingSettings(fair_share=FairShareSettings("1d"), budget_time_zone=zone.key)
    assert usage_snapshot(warehouse, "test", settings) is None
    warehouse.store(
        [
            allocation("open", "2025-01-01", None, 2),
            allocation("past-the-mark", until - HOUR, until + HOUR, user="bob"),
            allocation("a-day-ago", until - DAY - 500, until - DAY + 500, user="carol", queue="q"),
            allocation("elsewhere", "2025-01-01", cluster="other"),
            mark(until),
        ]
    )
    snapshot = usage_snapshot(warehouse, "test", settings)
    alice, bob, carol = snapshot.uses
    assert snapshot.until == until
    assert alice.by_period == {"daily": 2 * 12 * HOUR, "weekly": 2 * 84 * HOUR, "monthly": 2 * 36 * HOUR}
    assert alice.decayed == pytest.approx(2 * DAY * 1.442695)
    assert bob.by_period["daily"] == HOUR
    assert (carol.queue, carol.decayed, carol.by_period["daily"]) == ("q", pytest.approx(500), 0)


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInputError, match="there is no history in"):
        open_warehouse(tmp_path / "typo", None, Settings())
    assert not (tmp_path / "typo").exists()
    with pytest.raises(InvalidInputError, match=r"cannot use .*file as the data folder"):
        open_warehouse(tmp_path / "file", None, Settings(), write=True)
