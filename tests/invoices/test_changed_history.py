"""What is due stays the same when clusters get other names, backups are restored and teams are renamed."""

import json

import pytest

from streams.access.scope import Viewer
from streams.endpoints.accounting import capacity
from streams.endpoints.reader import Reader
from streams.errors import InvalidInputError, SlotstreamError
from streams.questions.accounting import Grouping
from streams.reports.invoices.months import find_invoice
from streams.settings import Settings
from streams.settings.warehouse import RetentionSettings
from streams.simulator.demo.cluster import DEMO_LABEL
from streams.warehouse import open_warehouse
from streams.warehouse.admin.backup import restore
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.invoices.book import Book
from tests.invoices.test_closing import RULES, THAT_DAY, pod
from tests.support.warehouse import allocation, mark, node_change, store_billing


@pytest.fixture
def march(warehouse):
    store_billing(warehouse, RULES)
    warehouse.store([pod("a", 10), mark("2026-06-02")])


def test_a_renamed_cluster_cannot_be_deleted_in_favour_of_a_shorter_copy(warehouse, march, run, close, show):
    short = allocation("a", "2026-03-10", None, 10, model="A100", cluster="copy")
    warehouse.store([short, mark("2026-03-10T01:00", "copy")])
    assert close("2026-03")["total"] == "240.00"
    run("cluster", "rename", "test", "main")

    with pytest.raises(InvalidInputError, match="on a closed invoice"):
        run("cluster", "delete", "main", "--yes")
    run("cluster", "delete", "copy", "--yes")
    assert show("2026-04")["lines"] == []


def test_a_clusters_credit_holds_under_each_of_its_names(warehouse, march, run, close, show):
    run(
        "invoice",
        "credit",
        "--reason=first",
        "--cluster=test",
        "--from=2026-03-10",
        "--to=2026-03-10T01:00:00Z",
    )
    warehouse.store([pod("a", 10, cluster="watched"), mark("2026-06-02", "watched", live=True)])
    assert show("2026-03")["total"] == "216.00"
    run(
        "invoice",
        "credit",
        "--reason=second",
        "--cluster=test",
        "--from=2026-03-10",
        "--to=2026-03-10T02:00:00Z",
    )
    assert close("2026-03")["total"] == "192.00"

    run("cluster", "delete", "test", "--yes")

    assert show("2026-04")["lines"] == []


@pytest.mark.parametrize(
    ("known_from", "live"), [("2026-04-01", False), ("2026-03-20", True), ("2026-02-01", False)]
)
def test_a_later_recording_under_another_name_changes_no_idle_share_or_refund(
    warehouse, march, close, show, known_from, live
):
    def recorded(cluster, since):
        long = allocation("long", "2026-03-31", None, model="A100", cluster=cluster, user="bob")
        return [long, node_change("n1", since, 20, cluster, model="A100")]

    def idle_hours():
        reader = Reader(warehouse, Settings(), Viewer("team", "vision"))
        return capacity.compute(reader, Grouping(range="2026-03")).total["idleGpuHours"]

    store_billing(warehouse, {"invoices": {"idleShare": 1, "creditFailedNodes": True}})
    failure = [node_change("n2", "2026-03-01", 0, ready=False), pod("b", 1, node="n2")]
    warehouse.store([*recorded("test", "2026-02-01"), *failure])
    assert (close("2026-03")["total"], idle_hours()) == ("35712.00", 20 * 744 - 124)

    copy = pod("b", 1, node="n2", cluster="later")
    warehouse.store([*recorded("later", known_from), copy, mark("2026-07-01", "later", live)])

    assert [line for line in show("2026-04")["lines"] if line["usageMonth"] == "2026-03"] == []
    assert idle_hours() == 20 * 744 - 124


def test_a_credit_for_a_team_that_has_been_renamed_is_pointed_out(warehouse, march, run):
    run("invoice", "credit", "--reason", "goodwill", "--team", "vision", *THAT_DAY)
    assert remarks(warehouse) == []
    store_billing(warehouse, {"teams": [{"name": "eyes", "users": ["alice"]}]})

    [remark] = remarks(warehouse)

    assert "'goodwill' refunds nothing in 2026-03" in remark


def test_replayed_use_beside_watched_use_is_pointed_out(warehouse, march):
    warehouse.store([pod("b", 1, cluster="watched"), mark("2026-06-02", "watched", live=True)])

    [remark] = remarks(warehouse)

    assert remark.startswith("Cluster test is a replay or a demo")


def remarks(warehouse):
    return find_invoice(Book(warehouse), "2026-03").remarks


def test_a_recording_from_the_future_ends_no_month(warehouse, march, close):
    warehouse.store([mark("2162-01-01", "mistyped")])

    with pytest.raises(InvalidInputError, match="has not ended"):
        close("2161-06")


def test_a_demo_does_not_replace_one_that_has_been_invoiced(warehouse, march, run, close):
    warehouse.store([node_change("n1", "2026-03-01", object={"metadata": {"labels": {DEMO_LABEL: "true"}}})])
    close("2026-03")

    with pytest.raises(InvalidInputError, match="for a new demo, choose another --data"):
        run("demo", "--cluster", "test")


def test_a_backup_repairs_an_altered_invoice(warehouse, march, run, close, tmp_path):
    invoice = close("2026-03")
    run("backup", tmp_path / "backup.gz")
    warehouse.execute(
        "ALTER TABLE invoice_documents UPDATE document = replace(document, '240', '24') WHERE 1"
    )
    warehouse.execute("SYSTEM STOP MERGES invoice_documents")
    with pytest.raises(SlotstreamError, match="restore the history from a backup"):
        run("invoice", "verify", "2026-03")

    restore(warehouse, tmp_path / "backup.gz", lambda _: None)

    assert json.loads(run("invoice", "show", "2026-03", "-o", "json")) == invoice


def test_a_backup_with_short_retention_cannot_keep_a_month_from_being_closed(cli, data_folder, tmp_path):
    other, backup = tmp_path / "other", tmp_path / "other.gz"
    with open_warehouse(other, None, Settings(), write=True) as warehouse:
        warehouse.store([pod("old", 1, cluster="other"), mark("2026-05-02", "other")])
        apply_retention(warehouse, RetentionSettings(allocations="7d"))
        cli("backup", backup, "--data", other)
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        store_billing(warehouse, RULES)
        warehouse.store([pod("march", 1), pod("a", 10, day="2026-04-10"), mark("2026-06-02")])
        cli("invoice", "close", "2026-03", "--yes", "--data", data_folder)

        with pytest.raises(InvalidInputError, match="2026-04 could never be closed"):
            restore(warehouse, backup, lambda _: None)
        assert "240.00" in cli("invoice", "close", "2026-04", "--yes", "--data", data_folder)
        restore(warehouse, backup, lambda _: None)
