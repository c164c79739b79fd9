"""What one job has cost."""

from itertools import pairwise, product

from streams.billing.resources import UNITS
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.training.history import JobHistory
from streams.training.status import JobStatus
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.job_pods import spans_of


def add_cost(status: JobStatus, history: JobHistory, warehouse: Warehouse, billing: BillingSettings) -> None:
    """Add the cost of this job's runs to its status.

    A usage report by job would also count earlier jobs of the same name.
    """
    tariff = find_tariff(warehouse, billing)
    status.currency, unpriced = tariff.rules.currency, 0.0
    for span in spans_of(warehouse, history.latest["cluster"], history.job_uids):
        start, end = span["start_ms"], span["until_ms"]
        cuts = sorted({start, end, *(change for change in tariff.price_changes if start < change < end)})
        for (first, last), (resource, unit) in product(pairwise(cuts), UNITS.items()):
            hours = span[unit.column] / unit.scale * (last - first) / HOUR
            price = tariff.price(first, span, resource)
            if hours and price is not None:
                status.cost = (status.cost or 0) + hours * price
            elif resource == "gpu":
                unpriced += hours
    status.unpriced_gpu_hours = unpriced
