"""A forecast from a checkpoint, against what the live engine then does with the job."""

import os
from collections import Counter
from dataclasses import dataclass

import msgspec

from streams.billing.tariff import Tariff
from streams.forecast.cost import cost_range
from streams.forecast.lookahead import look_ahead
from streams.forecast.messages import Question
from streams.messages.events import Preempted
from streams.settings.billing import BillingRules
from streams.simulator.cluster_copy import ClusterCopy
from streams.timestamps import parse_time
from tests.forecast.world import CPU_PRICE, GPU_PRICES, MEMORY_PRICE, World

STATES = int(os.environ.get("SLOTSTREAM_TEST_FORECAST_STATES", "200"))
NAME = "default/tune"
PRICES = [
    {"model": model, "gpuHour": price, "cpuHour": CPU_PRICE, "memoryGibHour": MEMORY_PRICE}
    for model, price in GPU_PRICES.items()
]


@dataclass
class Between:
    least: float
    most: float

    def __eq__(self, bill):
        return self.least <= bill <= self.most


def what_happens(world, made):
    """The verdict, the start, the victims and the bill for an hour."""
    cluster, asked = world.cluster, world.cluster.now
    world.submit(made)
    world.play_out(lambda: world.start_of(NAME))
    if start := world.start_of(NAME):
        evictions = [
            each for each in cluster.events if isinstance(each, Preempted) and each.data.beneficiary == NAME
        ]
        own = [each for each in cluster.allocations() if each.job == "tune"]
        bill = sum(
            each.gpu_numerator * GPU_PRICES[each.model]
            + each.cpu_milli / 1000 * CPU_PRICE
            + each.memory_bytes / 2**30 * MEMORY_PRICE
            for each in own
        )
        return (
            "starts",
            parse_time(start) - asked,
            sorted(each.subject for each in evictions),
            round(bill, 6),
        )
    world.delete_others("default")
    world.play_out(lambda: world.start_of(NAME))
    return ("unknown" if world.start_of(NAME) else "never",)


def test_a_forecast_agrees_with_what_then_happens():
    tariff = Tariff(msgspec.convert({"prices": PRICES}, BillingRules))
    verdicts, differences = Counter(), {}
    for seed in range(STATES):
        world = World(seed)
        made, cluster = world.new_job(), world.cluster
        copy = ClusterCopy("test", cluster.settings, list(cluster.table.items()))
        outlook = look_ahead(copy, "bind", Question(job=made))
        said = (outlook.verdict,)
        if outlook.start:
            least, most = cost_range(tariff, outlook.start, outlook.holdings)
            wait = outlook.start - outlook.as_of
            assert (outlook.verdict == "now") == (not wait) or outlook.victims
            said = (
                "starts",
                wait,
                sorted(each.job for each in outlook.victims),
                Between(least.total, most.total),
            )
        verdicts[outlook.verdict + (" by evicting" if outlook.victims else "")] += 1
        if said != (happened := what_happens(world, made)):
            differences[seed] = (said, happened)

    print(verdicts)
    assert differences == {}
    for verdict in ("now", "now by evicting", "later", "unknown", "never"):
        assert verdicts[verdict] >= STATES // 25, verdicts
