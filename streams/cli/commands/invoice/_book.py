"""Opens the invoices where the history is."""

from collections.abc import Iterator
from contextlib import contextmanager

from streams.billing.differences import describe_changes
from streams.cli.options import Common
from streams.errors import InvalidInputError
from streams.warehouse import open_warehouse
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.invoices.book import Book


@contextmanager
def open_book(common: Common, *, to_change: bool = False) -> Iterator[Book]:
    """What is stored must follow from the stored rules, so only a reader may try out those of --config."""
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        stored = stored_rules(warehouse)
        rules = common.settings.billing.over(stored)
        if to_change and (changes := describe_changes(stored, rules)):
            raise InvalidInputError(
                f"the `billing` section of --config differs from the stored rules ({changes[0]}):"
                " store it with `slotstream billing apply`, or leave it out"
            )
        yield Book(warehouse, rules)
