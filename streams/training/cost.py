"""What one job has cost."""

from streams.settings.billing import BillingSettings
from streams.training.history import JobHistory
from streams.training.status import JobStatus
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.runs import run_costs


def add_cost(status: JobStatus, history: JobHistory, warehouse: Warehouse, billing: BillingSettings) -> None:
    """Add the cost of this job's runs to its status.

    A usage report by job would also count earlier jobs of the same name.
    """
    tariff = find_tariff(warehouse, billing)
    found = run_costs(warehouse, tariff, history.job_uids)
    runs = [each for (cluster, _), each in found.items() if cluster == history.latest["cluster"]]
    costs = [each.cost for each in runs if each.cost is not None]
    status.currency, status.cost = tariff.rules.currency, sum(costs) if costs else None
    status.unpriced_gpu_hours = sum(each.unpriced_gpu_hours for each in runs)
