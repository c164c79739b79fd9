"""Chooses the backends from the options of `run`, `replay` and `doctor`."""

from msgspec.structs import replace

from streams.cli.options import Common
from streams.pipeline.backends import Backends
from streams.settings.billing import BillingSettings
from streams.simulator.demo.cluster import demo_billing
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import find_tariff, store_billing


def choose_backends(common: Common, kafka: str | None) -> Backends:
    cluster = common.cluster or "default"
    return Backends(cluster, common.settings, common.data_folder, common.clickhouse, kafka, _drop_demo_teams)


def _drop_demo_teams(warehouse: Warehouse) -> None:
    """Remove the demo's stored teams. Teams apply to every cluster, so they would reach a real one's bill."""
    stored = find_tariff(warehouse, BillingSettings()).settings
    if stored.prices and stored == demo_billing(stored.prices[0].cluster or ""):
        store_billing(warehouse, replace(stored, teams=()))
