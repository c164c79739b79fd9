"""Runs the demo's week through the engine and stores it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random

from streams.errors import InvalidInputError
from streams.messages.events import Event
from streams.messages.records import Allocation, Record
from streams.settings.billing import BillingSettings
from streams.simulator.demo.cluster import DEMO_LABEL, DEMO_SETTINGS, WEEK, cluster_changes, demo_billing
from streams.simulator.demo.jobs import submit
from streams.simulator.demo.workload import Plan, plan_week
from streams.simulator.virtual_cluster import VirtualCluster
from streams.timestamps import HOUR, SECOND
from streams.warehouse import Warehouse
from streams.warehouse.admin.clusters import forget_cluster
from streams.warehouse.billing_rules import ApplyBilling
from streams.warehouse.invoices.guards import refuse_deleting_invoiced
from streams.warehouse.queries.clusters import cluster_marks, labelled_clusters
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples

_GRACE_PERIOD = 30 * SECOND
_QUEUE_STATES_EVERY = HOUR
_SAMPLE_EVERY = HOUR
_FULL_MEMORY = 40 * 2**30


def store_week(
    warehouse: Warehouse, name: str, end: int, billing: BillingSettings, advance: Callable[[float], None]
) -> int:
    """Replace the cluster's history with the demo's week, and return the number of jobs.

    `billing` is stored if no rules are. `advance` is called with the simulated time that has passed.
    """
    stored = set(cluster_marks(warehouse))
    demos = labelled_clusters(warehouse, DEMO_LABEL)
    if name in stored - demos:
        raise InvalidInputError(
            f"the cluster {name} is stored and is no demo: choose another --cluster or --data"
        )
    try:
        refuse_deleting_invoiced(warehouse, name)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}; for a new demo, choose another --data") from None
    plans = plan_week()
    records, events = _run_week(name, end - WEEK, plans, advance)
    forget_cluster(warehouse, name)
    # Prices and teams hold for every cluster, and made-up ones must not reach a real bill.
    if stored <= demos and billing == BillingSettings():
        billing = demo_billing(name)
    warehouse.change(ApplyBilling(billing, "demo", only_first=True))
    store_samples(warehouse, list(_samples(records, plans, end)))
    warehouse.store(records, events)
    return len(plans)


def _run_week(
    name: str, start: int, plans: list[Plan], advance: Callable[[float], None]
) -> tuple[list[Record], list[Event]]:
    cluster = VirtualCluster(name, DEMO_SETTINGS, start, _GRACE_PERIOD)
    for time, manifest in cluster_changes():
        cluster.at(start + time, partial(cluster.put, manifest))
    for plan in plans:
        cluster.at(start + plan.submitted, partial(submit, cluster, plan))
    records: list[Record] = []
    events: list[Event] = []
    reported = start
    for outputs in cluster.run(start + WEEK):
        records += outputs.records
        events += outputs.events
        if cluster.now >= reported + _QUEUE_STATES_EVERY:
            records += cluster.engine.checkpoint().records
            advance(cluster.now - reported)
            reported = cluster.now
    return records + cluster.engine.checkpoint().records, events


def _samples(records: Iterable[Record], plans: list[Plan], end: int) -> Iterator[GpuSample]:
    """Make up utilization samples. Open notebooks and forgotten workers are idle."""
    random, by_name = Random(0), {plan.name: plan for plan in plans}
    latest = {(each.uid, each.segment): each for each in records if isinstance(each, Allocation)}
    for held in latest.values():
        plan, until = by_name[held.workload], held.end or end
        for since in range(held.start, until, _SAMPLE_EVERY) if held.gpu_numerator else ():
            idle = since >= held.start + (2 * HOUR if plan.profile.kind == "Notebook" else plan.duration)
            busy = 0 if idle else min(1, plan.profile.utilization * random.uniform(0.8, 1.1))
            memory = round(busy * _FULL_MEMORY * held.gpu_numerator / held.gpu_denominator)
            yield GpuSample(
                held.cluster, min(since + _SAMPLE_EVERY, until), held.uid, held.segment, since, busy, memory
            )
