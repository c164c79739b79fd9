"""Chooses the backends from the options of `run`, `replay` and `doctor`."""

import logging
from functools import partial

from msgspec.structs import replace

from streams.cli.options import Common
from streams.pipeline.backends import Backends
from streams.settings.billing import BillingSettings
from streams.simulator.demo.cluster import DEMO_TEAMS, is_demo_billing
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import ApplyBilling, outdated_parts, stored_rules

log = logging.getLogger(__name__)


def choose_backends(common: Common, kafka: str | None, command: str = "") -> Backends:
    """`command` is `run` or `replay`, which store billing rules. Any other only reads."""
    store = partial(_store_billing, command)
    return Backends(
        common.cluster or "default", common.settings, common.data_folder, common.clickhouse, kafka, store
    )


def _store_billing(command: str, warehouse: Warehouse, section: BillingSettings) -> None:
    """Add a version, and log what it changes. Only `run` may replace rules that someone has stored."""
    stored = stored_rules(warehouse)
    only_first = command != "run" and not is_demo_billing(stored)
    if stored.teams == DEMO_TEAMS != section.teams:
        # Teams apply to every cluster, so made-up ones would reach a real bill.
        warehouse.change(ApplyBilling(BillingSettings(teams=()), command))
    if not only_first and (outdated := outdated_parts(warehouse, section)):
        log.warning(
            "Ignoring %s in the `billing` section, which `slotstream billing apply` has since replaced:"
            " update the file, or apply it to go back",
            " and ".join(outdated),
        )
        section = replace(section, **dict.fromkeys(outdated))
    if section == BillingSettings():
        return
    [result] = warehouse.change(ApplyBilling(section, command, only_first))
    if result["stored"]:
        level = logging.WARNING if result["version"] > 1 else logging.INFO
        log.log(
            level,
            "Stored version %d of the billing rules: %s",
            result["version"],
            "; ".join(result["changes"]),
        )
    elif result["changes"]:
        log.warning(
            "The `billing` section differs from version %d of the stored rules, which stays in force:"
            " `slotstream billing apply` would store it",
            result["version"],
        )
