import csv
import io
import json
from collections import Counter

import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.timestamps import LATEST
from streams.yamlfile import read_yaml
from tests.support.warehouse import allocation, mark, node_change, store_billing

TWO_DAYS = ("2026-03-01", "2026-03-03")


def test_the_most_specific_price_of_the_day_applies_and_no_price_is_not_free(usage, run, warehouse, billing):
    warehouse.store(
        [
            allocation("a", *TWO_DAYS, user="dated", model="A100"),
            allocation("b", *TWO_DAYS, user="spot", model="A100", capacity_type="spot"),
            allocation("c", *TWO_DAYS, user="unpriced", model="T4"),
            allocation("d", *TWO_DAYS, user="free", pool="lab"),
            allocation("e", *TWO_DAYS, user="expired", instance_type="p3"),
            allocation("f", *TWO_DAYS, user="pool-beats-model", pool="lab", model="H100"),
        ]
    )
    config = billing(
        currency="EUR",
        prices=[
            {"model": "A100", "gpuHour": 2},
            {"model": "A100", "gpuHour": 3, "from": "2026-03-02"},
            {"model": "A100", "capacityType": "spot", "gpuHour": 1},
            {"pool": "lab", "gpuHour": 0, "from": "2026-01-01"},
            {"model": "H100", "gpuHour": 4},
            {"instanceType": "p3", "gpuHour": 10, "to": "2026-03-01"},
        ],
    )
    costs = {"dated": 120, "spot": 48, "unpriced": None, "free": 0, "expired": 240, "pool-beats-model": 0}
    assert usage(config, figure="cost") == costs
    assert usage(config, figure="unpricedGpuHours") == dict.fromkeys(costs, 0) | {
        "unpriced": 48,
        "expired": 24,
    }
    table = run("usage", config).splitlines()
    assert table[0].split() == ["USER", "GPU-HOURS", "UNPRICED", "COST", "(EUR)"]
    assert table[-1].split() == ["TOTAL", "288.00", "72.00", "408.00"]


def test_cpu_and_memory_have_prices_of_their_own_in_every_report(usage, run, warehouse):
    asked = {"cpu_milli": 2500, "memory_bytes": 4 * 2**30}
    warehouse.store(
        [
            allocation("a", *TWO_DAYS, model="A100", **asked),
            allocation("b", *TWO_DAYS, 0, user="bob", pool="lab", **asked),
        ]
    )
    prices = [
        {"model": "A100", "gpuHour": 2},
        {"cpuHour": 0.1},
        {"memoryGibHour": 0.01, "from": "2026-03-02"},
        {"pool": "lab", "cpuHour": 0.5},
    ]
    store_billing(warehouse, {"prices": prices})
    costs = {"alice": 96 + 12 + 0.96, "bob": 60 + 0.96}

    assert usage(figure="cost") == pytest.approx(costs)
    assert usage(figure="gpuCost") == {"alice": 96, "bob": None}
    assert usage(figure="cpuCost") == pytest.approx({"alice": 12, "bob": 60})
    assert usage("--share-idle", figure="chargedCost") == pytest.approx(costs)
    assert "MEMORY (USD)" in run("usage")
    in_sql = warehouse.query("SELECT user, sum(cost) AS total FROM daily_costs GROUP BY user")
    assert {row["user"]: row["total"] for row in in_sql} == pytest.approx(costs)
    by_unit = Counter()
    for row in csv.DictReader(io.StringIO(run("usage", "--focus"))):
        by_unit[row["PricingUnit"]] += float(row["BilledCost"])
    assert by_unit == pytest.approx({"GPU-Hours": 96, "Core-Hours": 72, "GiB-Hours": 1.92})


def test_teams_are_dated_and_a_namespace_outranks_a_user(usage, warehouse, billing):
    warehouse.store(
        [
            allocation("a", *TWO_DAYS),
            allocation("b", *TWO_DAYS, 2, namespace="ops"),
            allocation("c", *TWO_DAYS, user="x"),
        ]
    )
    config = billing(
        timezone="America/New_York",
        teams=[
            {"name": "vision", "users": ["alice"]},
            {"name": "speech", "users": ["alice"], "from": "2026-03-02"},
            {"name": "platform", "namespaces": ["ops"]},
        ],
    )
    assert usage(config, "--by=team") == {"platform": 96, "(none)": 48, "vision": 29, "speech": 19}
    assert usage(config, "--filter=team=speech", "--filter=team=") == {"x": 48, "alice": 19}


@pytest.fixture
def two_pools(warehouse):
    def hour(number):
        return f"2026-03-01T{number:02}:00"

    warehouse.store(
        [
            node_change("n1", hour(0)),
            node_change("n1", hour(4), schedulable=False),
            node_change("n1", hour(6), unhealthy_gpus=4),
            node_change("n2", hour(0), 2, pool="spare"),
            node_change("n2", hour(5), present=False),
            allocation("a", hour(0), hour(5), 2),
            allocation("b", hour(6), hour(8), 6, user="bob"),
            mark(hour(10)),
        ]
    )


def test_capacity_is_allocated_idle_or_unavailable(run, two_pools, billing):
    config = billing(prices=[{"pool": "default", "gpuHour": 2}])
    default, spare = json.loads(run("usage", "--capacity", config, "-o", "json"))
    parts = [f"{part}GpuHours" for part in ("capacity", "allocated", "idle", "unavailable", "unpriced")]
    assert [default[part] for part in parts] == [80, 22, 24 + 8, 6 + 8 + 4 + 8, 0]
    assert [spare[part] for part in parts] == [10, 0, 10, 0, 10]
    assert (default["idleCost"], spare["idleCost"], default["allocationPercent"]) == (64, None, 27.5)
    assert run("usage", "--capacity", "--filter=node=n2").splitlines()[1].split()[:4] == [
        "spare",
        "10.00",
        "0.00",
        "10.00",
    ]


def test_idle_hours_are_shared_within_a_pool_whatever_the_filter(usage, two_pools, billing):
    shares = {"alice": 32 * 10 / 22, "bob": 32 * 12 / 22, "(idle)": 10}
    assert usage("--share-idle", figure="idleGpuHours") == pytest.approx(shares)
    assert usage("--share-idle", "--filter=user=bob", figure="idleGpuHours") == pytest.approx(
        {"bob": shares["bob"]}
    )
    config = billing(prices=[{"gpuHour": 2}])
    assert usage("--share-idle", "--by=total", config, figure="chargedCost") == pytest.approx(
        {"total": 2 * 64}
    )


def test_focus_has_a_costed_row_per_pod_and_day(run, warehouse, billing):
    warehouse.store(
        [
            allocation(
                "a", "2026-03-31T22:00:00.500", "2026-04-01T01:00", 2, model="A100", labels=["k=v", "tag"]
            ),
            allocation("cpu-only", *TWO_DAYS, 0),
        ]
    )
    with pytest.raises(InvalidInputError, match=r"model 'A100' .* has no price"):
        run("usage", "--focus")
    config = billing(prices=[{"model": "A100", "gpuHour": 1.5}], teams=[{"name": "t", "namespaces": ["ml"]}])
    rows = csv.DictReader(io.StringIO(run("usage", "--focus", config)))
    march, april = sorted(rows, key=lambda row: row["ChargePeriodStart"])
    assert (march["ChargePeriodStart"], march["ChargePeriodEnd"]) == (
        "2026-03-31T22:00:00Z",
        "2026-04-01T00:00:00Z",
    )
    assert (april["BillingPeriodStart"], april["BillingPeriodEnd"]) == (
        "2026-04-01T00:00:00Z",
        "2026-05-01T00:00:00Z",
    )
    assert float(march["PricingQuantity"]) == pytest.approx(4 - 1 / 3600)
    assert float(april["ListCost"]) == float(april["ListUnitPrice"]) * float(april["PricingQuantity"]) == 3
    assert (json.loads(april["Tags"]), april["x_Team"], april["ChargeClass"]) == (
        {"k": "v", "tag": True},
        "t",
        "",
    )


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("billing: {prices: [{gpuHour: -1}]}", "gpuHour"),
        ("billing: {prices: [{gpuHour: .nan}]}", "gpuHour"),
        ("billing: {prices: [{gpuHour: '2,50'}]}", "gpuHour"),
        ("billing: {prices: [{model: A100}]}", "gpuHour"),
        ("billing: {prices: [{gpuHour: 1, modell: A100}]}", "modell"),
        ("billing: {prices: [{gpuHour: 1, model: ''}]}", "model"),
        ("billing: {prices: [{gpuHour: 1}, {gpuHour: 2}]}", "2 prices are given"),
        ("billing: {prices: [{gpuHour: 1, from: 2026-03-02, to: 2026-03-01}]}", "is before"),
        ("billing: {prices: [{gpuHour: 1, from: 2026-03-02T10:00:00Z}]}", "from"),
        ("billing: {prices: [{gpuHour: 1, to: 9999-12-31}]}", "1970 to 2260"),
        ("billing: {teams: [{name: a, users: [x]}, {name: b, users: [x]}]}", "the user 'x'"),
        ("billing: {timezone: Nowhere}", "not a time zone"),
        ("billing: {currency: euro}", "currency"),
        ("warehouse: {retention: {allocations: 6m}}", "at least 1d"),
    ],
)
def test_doubtful_settings_are_refused(tmp_path, section, cause):
    (tmp_path / "config.yaml").write_text(section)
    with pytest.raises(InvalidInputError, match=cause):
        read_yaml(tmp_path / "config.yaml", Settings)


def test_a_pools_price_outranks_any_other_also_in_rules_that_0_1_0_stored(usage, warehouse):
    warehouse.store([allocation("a", *TWO_DAYS, pool="teaching", model="A100", capacity_type="spot")])
    prices = [{"model": "A100", "capacityType": "spot", "gpuHour": 1}, {"pool": "teaching", "gpuHour": 0}]
    always = {"from_ms": 0, "to_ms": LATEST}
    row = {
        "written": 1,
        "settings": json.dumps({"timezone": "UTC", "prices": prices}),
        "prices": [
            always | {"model": "A100", "capacity_type": "spot", "gpu_hour": 1},
            always | {"pool": "teaching", "gpu_hour": 0},
        ],
    }
    warehouse.insert("billing_rules", json.dumps(row).encode())
    assert usage(figure="cost") == {"alice": 0}
    assert warehouse.query("SELECT sum(cost) AS cost FROM daily_costs") == [{"cost": 0}]


def test_months_are_those_of_the_billing_zone(usage, run, warehouse):
    warehouse.store([allocation("a", "2026-03-31T21:00", "2026-04-01T01:00")])
    store_billing(warehouse, {"timezone": "Europe/Berlin", "prices": [{"gpuHour": 1}]})
    assert (usage("--range=2026-03"), usage("--range=2026-03", "--tz=UTC")) == ({"alice": 1}, {"alice": 3})
    [charge] = csv.DictReader(io.StringIO(run("usage", "--focus", "--range=2026-04")))
    assert (charge["BillingPeriodStart"], charge["BilledCost"]) == ("2026-03-31T22:00:00Z", "3.0")
    assert (charge["SkuId"], charge["ServiceSubcategory"], charge["InvoiceId"]) == ("GPU", "Containers", "")
    assert charge["SkuPriceId"] == "GPU//default//test"
    days = warehouse.query("SELECT day, cost FROM daily_costs ORDER BY day")
    assert days == [{"day": "2026-03-31", "cost": 1}, {"day": "2026-04-01", "cost": 3}]
    determined = json.loads(run("resources", "aggregated", "2026-03-31", "2026-03-31", "--json"))
    assert "10800" in json.dumps(determined)
