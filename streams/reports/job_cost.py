"""What one job has cost."""

from collections.abc import Sequence
from itertools import pairwise

from streams.reports.charge import Charge
from streams.warehouse import Warehouse
from streams.warehouse.billing import Tariff
from streams.warehouse.replicas import gpu_spans_of


def job_charge(warehouse: Warehouse, tariff: Tariff, cluster: str, job_uids: Sequence[str]) -> Charge:
    """Of these runs alone: a usage report by job would add earlier jobs of the same name."""
    charge = Charge()
    for span in gpu_spans_of(warehouse, cluster, job_uids):
        start, end = span["start_ms"], span["until_ms"]
        cuts = sorted({start, end, *(change for change in tariff.price_changes if start < change < end)})
        for first, last in pairwise(cuts):
            charge.add(span["gpus"] * (last - first), tariff.price(first, span))
    return charge
