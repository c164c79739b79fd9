import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

import pytest

from streams.errors import InvalidInputError, SlotstreamError
from streams.settings import Settings
from streams.settings.warehouse import RetentionSettings
from streams.warehouse import open_warehouse
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.invoices import close as closing
from tests.support.warehouse import allocation, mark, node_change, store_billing

TEAMS = [{"name": "vision", "users": ["alice"]}, {"name": "speech", "users": ["bob"]}]
RULES = {"currency": "EUR", "prices": [{"model": "A100", "gpuHour": 2.4}], "teams": TEAMS}
THAT_DAY = ("--from", "2026-03-10", "--to", "2026-03-10")


def pod(uid, hours, gpus=10, day="2026-03-10", **fields):
    return allocation(uid, f"{day}T00:00", f"{day}T{hours:02}:00", gpus, **{"model": "A100"} | fields)


def figures(invoice):
    return [
        (each["team"], each["class"], each["usageMonth"], float(each["quantity"]), each["amount"])
        for each in invoice["lines"]
    ]


@pytest.fixture
def march(warehouse):
    store_billing(warehouse, RULES)
    warehouse.store([pod("a", 10, estimated=True), mark("2026-06-02")])


def test_a_late_end_is_corrected_once_at_the_closed_months_price_and_team(warehouse, march, run, close, show):
    assert close("2026-03")["total"] == "240.00"
    frozen = [run("invoice", "show", "2026-03", "-o", form) for form in ("json", "html", "csv")]
    warehouse.store([pod("a", 9, version=3)])
    store_billing(warehouse, {"prices": [{"gpuHour": 9}], "teams": [{"name": "new", "users": ["alice"]}]})

    checked = json.loads(run("invoice", "verify", "2026-03", "-o", "json"))
    assert [checked[key] for key in ("invoiced", "ledger", "dueIn")] == ["240.00", "216.00", "2026-04"]
    assert show("2026-05")["lines"] == []
    april = close("2026-04")
    assert figures(april) == [("vision", "correction", "2026-03", -10, "-24.00")]
    assert april["lines"][0]["reason"] == "an estimated end gave way to the real one"
    assert close("2026-05")["lines"] == []
    assert "now says:         216.00 EUR" in run("invoice", "verify", "2026-03")
    assert close("2026-03") == json.loads(frozen[0])
    assert [run("invoice", "show", "2026-03", "-o", form) for form in ("json", "html", "csv")] == frozen

    [row] = csv.DictReader(io.StringIO(run("invoice", "show", "2026-04", "--focus")))
    assert (row["InvoiceId"], row["ChargeClass"], row["BilledCost"]) == ("2026-04", "Correction", "-24.00")
    assert (row["BillingPeriodStart"], row["ChargePeriodStart"]) == (
        "2026-04-01T00:00:00Z",
        "2026-03-10T00:00:00Z",
    )
    in_sql = warehouse.query("SELECT toString(sum(amount)) AS total FROM invoice_lines WHERE team = 'vision'")
    assert in_sql == [{"total": "216"}]
    assert warehouse.query("SELECT sum(quantity) AS hours FROM invoice_charges") == [{"hours": 90}]


@pytest.mark.parametrize(
    ("late", "cause", "amounts"),
    [
        (pod("b", 1), "use was recorded after the month had been closed", ["24.00"]),
        (pod("a", 11, version=3, estimated=True), "a pod's start or end was corrected", ["24.00"]),
        (pod("a", 0, version=3, estimated=True), "a pod's start or end was corrected", ["-240.00"]),
        (pod("a", 10, 5, version=3, estimated=True), "what a pod held, or where, was corrected", ["-120.00"]),
        (
            pod("a", 10, version=3, estimated=True, user="bob"),
            "a pod's user was corrected",
            ["240.00", "-240.00"],
        ),
    ],
)
def test_a_correction_has_its_cause(warehouse, march, close, show, late, cause, amounts):
    close("2026-03")
    warehouse.store([late])

    assert [(line["reason"], line["amount"]) for line in show("2026-04")["lines"]] == [
        (cause, amount) for amount in amounts
    ]


@pytest.mark.parametrize(
    ("currency", "price", "total"), [("USD", 0.145, "0.15"), ("JPY", 2.5, "3"), ("KWD", 0.0005, "0.001")]
)
def test_a_line_is_rounded_once_from_exact_parts(warehouse, close, currency, price, total):
    store_billing(warehouse, {"currency": currency, "prices": [{"gpuHour": price}]})
    warehouse.store([*(pod(f"p{n}", 1, 1, gpu_denominator=7) for n in range(7)), mark("2026-04-01")])

    assert close("2026-03")["total"] == total


def test_a_month_that_is_not_ready_is_refused_with_the_cause(warehouse, run, close, show, tmp_path):
    store_billing(warehouse, RULES)
    warehouse.store([pod("a", 1), pod("b", 2, model="T4"), mark("2026-03-31T23:59", live=True)])
    with pytest.raises(InvalidInputError, match="has not ended: it ends at 2026-04-01T00:00:00Z"):
        close("2026-03")
    warehouse.store([mark("2026-04-02", "other")])
    with pytest.raises(InvalidInputError, match="has not ended in cluster test"):
        close("2026-03")
    with pytest.raises(InvalidInputError, match=r"unpriced hours \(20.00 GPU-hours of model 'T4'"):
        close("2026-03", "--stopped", "test")
    assert (show("2026-03")["status"], warehouse.query("SELECT * FROM invoice_entries")) == ("draft", [])
    (config := tmp_path / "config.yaml").write_text("billing: {prices: [{gpuHour: 1}]}")
    assert show("2026-03", "--config", config)["total"] == "30.00"
    with pytest.raises(InvalidInputError, match="differs from the stored rules"):
        close("2026-03", "--stopped", "test", "--config", config)
    run("billing", "apply", "--config", config)
    with pytest.raises(InvalidInputError, match=r"at 30\.00 EUR in 2 line\(s\): add --yes"):
        run("invoice", "close", "2026-03", "--stopped", "test")
    with pytest.raises(InvalidInputError, match="covers every cluster, also other"):
        close("2026-03", "--stopped", "test", "--cluster", "test")
    with pytest.raises(InvalidInputError, match="no use until after it"):
        close("2025-03")
    with pytest.raises(InvalidInputError, match="not a month such as 2026-03"):
        close("2026-3")
    assert close("2026-03", "--stopped", "test")["total"] == "30.00"
    months = json.loads(run("invoice", "list", "-o", "json"))
    assert [(each["month"], each["total"]) for each in months] == [("2026-03", "30.00"), ("2026-04", None)]


def test_late_use_that_its_month_had_no_price_for_takes_the_first_later_one(warehouse, march, close):
    close("2026-03")
    warehouse.store([pod("late", 1, model="T4")])
    with pytest.raises(InvalidInputError, match="unpriced"):
        close("2026-04")
    store_billing(warehouse, {"prices": [{"gpuHour": 1}]})
    assert close("2026-04")["total"] == "10.00"
    store_billing(warehouse, {"prices": [{"gpuHour": 5}]})
    warehouse.store([pod("late", 2, model="T4", version=3)])

    assert close("2026-05")["total"] == "10.00"


def test_two_closes_at_once_give_one_invoice(warehouse, march, show, monkeypatch):
    both, publish = Barrier(2), closing._Attempt.publish
    monkeypatch.setattr(closing._Attempt, "publish", lambda *given: (both.wait(30), publish(*given))[1])

    # Without `change`, nothing but ClickHouse stands between the two, as between processes that share a server.
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: closing.CloseMonth("2026-03").apply(warehouse), range(2)))

    assert sorted(answer["stored"] for [answer] in answers) == [False, True]
    for table in "invoice_closings", "invoice_documents", "invoice_entries":
        assert len(warehouse.query(f"SELECT * FROM {table}")) == 1
    assert (show("2026-03")["total"], show("2026-04")["lines"]) == ("240.00", [])


def test_a_close_that_died_counts_for_nothing(warehouse, march, close, show, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr(closing._Attempt, "publish")
        close("2026-03")
    close("2026-03")
    warehouse.store([pod("b", 1)])

    assert show("2026-04")["total"] == "24.00"


def test_a_new_zone_leaves_no_gap_and_a_new_currency_mixes_no_sums(warehouse, march, close, show):
    warehouse.store([allocation("night", "2026-03-31T20:00", "2026-04-01T04:00", model="A100")])
    assert close("2026-03")["total"] == "249.60"
    store_billing(warehouse, {"timezone": "America/New_York", "currency": "USD"})
    warehouse.store([pod("late", 1)])

    april = close("2026-04")

    assert (april["start"], april["end"]) == ("2026-04-01T00:00:00Z", "2026-05-01T04:00:00Z")
    assert figures(april) == [("vision", "usage", "2026-04", 4, "9.60")]


def test_a_credit_refunds_use_once_and_follows_its_corrections(warehouse, march, run, close, show):
    warehouse.store([pod("b", 10, 1, user="bob", node="n2")])
    close("2026-03")
    morning = ("--from", "2026-03-10T00:00:00Z", "--to", "2026-03-10T04:00:00Z")
    assert "-96.00" in run("invoice", "credit", "--reason", "try", "--node", "n1", *morning, "--dry-run")
    run("invoice", "credit", "--reason", "bad cable", "--node", "n1", *morning)
    for selectors, cause in [
        (("--job", "ml/a", *morning), "already given"),
        (("--team", "speech", "--node", "n1", *THAT_DAY), "matches no use"),
        (("--from", "2027-01-01", "--to", "2027-01-02"), "the history reaches to 2026-06-02"),
        (("--team", "", *THAT_DAY), "--team is empty"),
        (("--job", "a", *THAT_DAY), "NAMESPACE/JOB"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            run("invoice", "credit", "--reason", "again", *selectors)
    run("invoice", "credit", "--reason", "goodwill", "--team", "vision", *THAT_DAY)

    assert [(line["reason"], line["amount"]) for line in close("2026-04")["lines"]] == [
        ("bad cable", "-96.00"),
        ("goodwill", "-144.00"),
    ]
    warehouse.store([pod("a", 9, version=3)])
    assert [(line["class"], line["amount"]) for line in show("2026-05")["lines"]] == [
        ("correction", "-24.00"),
        ("credit", "24.00"),
    ]


def test_the_terms_credit_failed_nodes_and_lost_work(warehouse, march, close):
    terms = {"creditFailedNodes": True, "creditEvictions": True, "checkpointEvery": "3h"}
    store_billing(warehouse, {"invoices": terms})
    warehouse.store(
        [
            node_change("n1", "2026-03-01"),
            node_change("n1", "2026-03-10T08:00", ready=False),
            node_change("n1", "2026-03-10T09:00"),
            pod("b", 10, 1, user="bob", outcome="preempted"),
            allocation("c", "2026-03-31T12:00", None, user="bob", model="A100"),
        ]
    )

    credits = [line for line in close("2026-03")["lines"] if line["class"] == "credit"]

    assert [(line["team"], line["reason"], float(line["quantity"])) for line in credits] == [
        ("speech", "the node was not ready", -1),
        ("speech", "work was lost to an eviction", -2),
        ("vision", "the node was not ready", -10),
    ]
    warehouse.store(
        [
            allocation(
                "c", "2026-03-31T12:00", "2026-04-01T01:00", user="bob", model="A100", outcome="preempted"
            )
        ]
    )
    assert figures(close("2026-04")) == [
        ("speech", "usage", "2026-04", 1, "2.40"),
        ("speech", "credit", "2026-03", -2, "-4.80"),
        ("speech", "credit", "2026-04", -1, "-2.40"),
    ]


def test_a_shared_idle_cost_agrees_with_usage_and_is_corrected_too(warehouse, march, run, close):
    store_billing(warehouse, {"invoices": {"idleShare": 1}})
    node = {"gpus": 20, "model": "A100"}
    warehouse.store([node_change("n1", "2026-03-10", **node), node_change("n1", "2026-03-11", present=False)])

    first = close("2026-03")
    warehouse.store([pod("b", 10, 5, user="bob")])
    second = close("2026-04")

    assert (first["total"], second["total"]) == ("1152.00", "0.00")
    for row in json.loads(run("usage", "--share-idle", "--by=team", "--range=2026-03", "-o", "json")):
        lines = [line for line in first["lines"] + second["lines"] if line["team"] == row["key"]]
        assert float(sum(Decimal(line["amount"]) for line in lines)) == pytest.approx(row["chargedCost"])


def test_retention_takes_only_what_has_been_invoiced_and_refunds_nothing(warehouse, march, run, close, show):
    def stored():
        apply_retention(warehouse, RetentionSettings(allocations="7d"))
        return {row["uid"] for row in warehouse.query("SELECT uid FROM allocations")}

    warehouse.store([pod("february", 1, day="2026-02-10"), pod("april", 1, day="2026-04-10")])
    close("2026-03")
    warehouse.store([pod("late", 1)])
    assert stored() == {"a", "late", "april"}
    with pytest.raises(InvalidInputError, match="retention has removed"):
        close("2026-02")
    assert close("2026-04")["total"] == "48.00"
    assert stored() == set()
    assert (show("2026-05")["lines"], show("2026-03")["total"]) == ([], "240.00")
    assert json.loads(run("invoice", "verify", "2026-03", "-o", "json"))["ledger"] is None


def test_invoiced_hours_can_be_renamed_but_not_deleted(warehouse, march, run, close, show):
    run("invoice", "credit", "--reason", "outage", "--cluster", "test", *THAT_DAY)
    warehouse.store([pod("other", 1, cluster="spare", day="2026-05-01"), mark("2026-06-02", "spare")])
    assert close("2026-03")["total"] == "0.00"
    run("cluster", "rename", "test", "main")
    run("cluster", "delete", "spare", "--yes")

    assert show("2026-04")["lines"] == []
    with pytest.raises(InvalidInputError, match="hours of 2026-03 are on a closed invoice"):
        run("cluster", "delete", "main", "--yes")
    store_billing(warehouse, {"prices": [{"cluster": "main", "gpuHour": 1}]})
    close("2026-04")
    with pytest.raises(InvalidInputError, match="2026-04 has prices for cluster main only"):
        run("cluster", "rename", "main", "third")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            "invoice_documents UPDATE document = replace(document, '240.00', '24.00') WHERE 1",
            "match its digest",
        ),
        ("invoice_entries DELETE WHERE 1", "it had 1 charges, and has 0"),
    ],
)
def test_an_altered_invoice_is_found(warehouse, march, run, close, damage, cause):
    close("2026-03")
    warehouse.execute(f"ALTER TABLE {damage}")

    for command in ("verify", "2026-03"), ("close", "2026-04", "--yes"):
        with pytest.raises(SlotstreamError, match=cause):
            run("invoice", *command)


def test_a_backup_holds_invoices_and_never_replaces_one(cli, data_folder, tmp_path):
    def run(folder, *arguments):
        return cli(*arguments, "--data", folder)

    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        store_billing(warehouse, RULES)
        warehouse.store([pod("a", 10), mark("2026-06-02")])
        invoice = run(data_folder, "invoice", "close", "2026-03", "--yes", "-o", "json")
        run(data_folder, "invoice", "credit", "--reason", "outage", *THAT_DAY)
        run(data_folder, "backup", tmp_path / "closed.gz")
    for _ in range(2):
        run(tmp_path / "new", "restore", tmp_path / "closed.gz")

    assert run(tmp_path / "new", "invoice", "show", "2026-03", "-o", "json") == invoice
    assert "-240.00" in run(tmp_path / "new", "invoice", "close", "2026-04", "--yes")
    run(tmp_path / "new", "backup", tmp_path / "april.gz")
    run(data_folder, "invoice", "close", "2026-04", "--yes")
    with pytest.raises(InvalidInputError, match="another invoice for 2026-04"):
        run(data_folder, "restore", tmp_path / "april.gz")


def test_a_teams_invoice_has_only_its_own_lines_and_keeps_text_as_text(warehouse, march, run, close, show):
    odd = "=<script>alert(1)</script>"
    store_billing(
        warehouse, {"teams": [TEAMS[0], {"name": odd, "users": ["bob"]}], "invoices": {"note": odd}}
    )
    warehouse.store([pod("b", 1, user="bob")])
    run("invoice", "credit", "--reason", odd, "--team", odd, "--from=2026-03-10", "--to=2026-03-10T00:30:00Z")
    whole = close("2026-03")

    for form in "json", "html", "csv", "table":
        shown = run("invoice", "show", "2026-03", "--team", odd, "-o", form)
        assert "-12.00" in shown.replace("\N{MINUS SIGN}", "-")
        assert "vision" not in shown
        assert "alice" not in shown
    assert "<script" not in run("invoice", "show", "2026-03", "-o", "html")
    rows = list(csv.DictReader(io.StringIO(run("invoice", "show", "2026-03", "--focus"))))
    assert {row["x_Team"] for row in rows} == {f"'{odd}", "vision"}
    assert sum(Decimal(row["BilledCost"]) for row in rows) == Decimal(whole["total"]) == 252
    with pytest.raises(InvalidInputError, match="has no team 'visoin'"):
        show("2026-03", "--team", "visoin")
