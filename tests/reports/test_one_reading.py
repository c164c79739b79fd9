"""A report's figures agree with one another, although the ledger grows while it is made."""

import pytest

from streams.reports import ReportQuery, capacity_report, usage_report
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from tests.support.warehouse import allocation, at, mark, node_change

START = at("2026-03-01")
MARCH = ReportQuery(range="2026-03")


@pytest.fixture
def growing(warehouse, monkeypatch):
    """A live cluster in which an hour passes before each query, and one pod gives way to the next."""
    kept = allocation("kept", START, gpus=3, labels=["a=1", "b=1"])
    warehouse.store([node_change("n1", START), kept, allocation("0", START, user="bob")])
    lines, hours, storing = warehouse.lines, 0, False

    def lines_an_hour_later(sql, parameters=None):
        nonlocal hours, storing
        if not storing:
            before, now, storing = START + hours * HOUR, START + (hours + 1) * HOUR, True
            pods = (
                allocation(f"{hours}", before, now, user="bob"),
                allocation(f"{hours + 1}", now, user="bob"),
            )
            warehouse.store([*pods, mark(now, live=True)])
            hours, storing = hours + 1, False
        return lines(sql, parameters)

    monkeypatch.setattr(warehouse, "lines", lines_an_hour_later)
    return warehouse


def test_the_total_is_the_sum_of_the_rows(growing):
    report = usage_report(growing, BillingSettings(), MARCH)
    alice, bob = (row["gpuHours"] for row in report.rows)
    assert alice == 3 * bob
    assert report.total["gpuHours"] == alice + bob


def test_the_total_counts_use_under_several_labels_once(growing):
    query = ReportQuery(range="2026-03", by=["label"])
    report = usage_report(growing, BillingSettings(), query, share_idle=True)
    for figure in "gpuHours", "idleGpuHours":
        rows = {row["key"]: row[figure] for row in report.rows}
        assert rows["a=1"] == rows["b=1"] > 0
        assert report.total[figure] == pytest.approx(rows["a=1"] + rows["(none)"])


def test_the_parts_of_capacity_add_up(growing):
    [row] = capacity_report(growing, BillingSettings(), MARCH).rows
    assert row["allocatedGpuHours"] == row["idleGpuHours"] == row["capacityGpuHours"] / 2 > 0


def test_shared_idle_hours_are_those_of_the_same_time(growing):
    total = usage_report(growing, BillingSettings(), MARCH, share_idle=True).total
    assert total["idleGpuHours"] == pytest.approx(total["gpuHours"])
