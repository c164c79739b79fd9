"""Late events, duplicates, prices, teams, credits and closes in any order, against a count made hour by hour."""

import os
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction

import msgspec
import pytest

from streams.billing.credits import Credit
from streams.errors import InvalidInputError
from streams.timestamps import HOUR
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.close import CloseMonth
from streams.warehouse.invoices.credit import GiveCredit
from tests.support.warehouse import allocation, at, mark, store_billing

SEEDS = int(os.environ.get("SLOTSTREAM_TEST_INVOICE_SEEDS", "4"))
MONTHS = ["2026-01", "2026-02", "2026-03"]
LAST = "2026-04"
FIRST_HOUR, END_HOUR = at("2026-01-01") // HOUR, at("2026-04-01") // HOUR
USERS, NODES, MODELS = ["ann", "bob", "cy"], ["n1", "n2"], ["A", "B"]


def day_of(hour):
    return datetime.fromtimestamp(hour * 3600, UTC).date().isoformat()


class World:
    """Does things to the history, and keeps its own plain record of them."""

    def __init__(self, warehouse, rng):
        self.warehouse, self.rng = warehouse, rng
        self.sent, self.pods, self.credits = [], {}, []
        self.frozen_rules, self.frozen_bytes = {}, {}
        self.rules = {}
        self.new_prices()
        self.move_teams()
        warehouse.store([allocation("first", "2026-01-01", "2026-01-01"), mark("2026-05-01")])

    def hours(self):
        return sorted(self.rng.sample(range(FIRST_HOUR, END_HOUR + 1), 2))

    def learn_of_pods(self):
        rng, batch = self.rng, []
        for _ in range(3):
            uid, (start, end) = f"p{rng.randrange(8)}", self.hours()
            batch.append(
                allocation(
                    uid,
                    start * HOUR,
                    rng.choice([start, end, end, end]) * HOUR,
                    rng.choice([0, 1, 1, 8]),
                    gpu_denominator=rng.choice([1, 1, 7]),
                    cpu_milli=rng.choice([0, 1500]),
                    memory_bytes=rng.choice([0, 3 * 10**9]),
                    created=FIRST_HOUR * HOUR,
                    segment=rng.randrange(2),
                    version=rng.randrange(2**40),
                    user=rng.choice(USERS),
                    node=rng.choice(NODES),
                    model=rng.choice(MODELS),
                )
            )
        self.warehouse.store(batch)
        self.sent += batch
        self.pods = {
            (each.uid, each.segment): each for each in sorted(self.sent, key=lambda each: each.version)
        }

    def repeat(self):
        self.warehouse.store(self.rng.sample(self.sent, min(3, len(self.sent))))

    def new_prices(self):
        def price():
            return self.rng.randrange(1, 5000) / 1000

        self.rules |= {
            "prices": [
                {"gpuHour": price(), "cpuHour": price()},
                {"model": "A", "gpuHour": price(), "memoryGibHour": price(), "from": day_of(self.hours()[0])},
            ]
        }
        store_billing(self.warehouse, self.rules)

    def move_teams(self):
        first = [{"name": self.rng.choice("xy"), "users": [user]} for user in USERS[:2]]
        moved = {"name": "z", "users": [self.rng.choice(USERS)], "from": day_of(self.hours()[0])}
        self.rules |= {"teams": [*first, moved]}
        store_billing(self.warehouse, self.rules)

    def credit(self):
        start, end = self.hours()
        node, team = self.rng.choice(["", *NODES]), self.rng.choice(["", *"xz"])
        credit = Credit(
            reason=self.rng.choice("rs"), start=start * HOUR, end=end * HOUR, node=node, team=team
        )
        before = self.due()
        with suppress(InvalidInputError):
            self.warehouse.change(GiveCredit(credit))
            self.credits.append(credit)
            assert self.due() != before
            return
        assert self.due(credit) == before

    def close(self, month=None):
        month = month or self.rng.choice(MONTHS)
        self.warehouse.change(CloseMonth(month))
        self.frozen_rules.setdefault(month, dict(self.rules))
        self.check_frozen()

    def check_frozen(self):
        for month, closing in Book(self.warehouse).closed.items():
            shown = msgspec.json.encode(closing.invoice)
            assert self.frozen_bytes.setdefault(month, shown) == shown

    def due(self, *more_credits):
        """Hours by month of use, team, resource and price, less the hours that are credited."""
        due = Counter()
        for pod in self.pods.values():
            held = {
                ("gpu", "gpuHour"): Fraction(pod.gpu_numerator, pod.gpu_denominator),
                ("cpu", "cpuHour"): Fraction(pod.cpu_milli, 1000),
                ("memory", "memoryGibHour"): Fraction(pod.memory_bytes, 2**30),
            }
            hours = Counter()
            for hour in range(pod.start // HOUR, pod.end // HOUR):
                day = day_of(hour)
                rules = self.frozen_rules.get(day[:7], self.rules)
                teams = [
                    each
                    for each in rules["teams"]
                    if pod.user in each["users"] and each.get("from", "") <= day
                ]
                team = teams[-1]["name"] if teams else "(none)"
                if not any(
                    each.start <= hour * HOUR < each.end
                    and each.node in ("", pod.node)
                    and each.team in ("", team)
                    for each in (*self.credits, *more_credits)
                ):
                    general, special = rules["prices"]
                    prices = general | (special if pod.model == "A" and special["from"] <= day else {})
                    hours.update((day[:7], team, what, prices.get(what[1])) for what in held)
            for (month, team, what, price), count in hours.items():
                if price and held[what]:
                    due[month, team, what[0], Fraction(str(price))] += count * held[what]
        return dict(due)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_all_invoices_together_equal_the_ledger_at_each_months_own_prices(warehouse, seed):
    world = World(warehouse, rng := random.Random(seed))
    steps = [world.learn_of_pods] * 7 + [world.repeat, world.new_prices, world.move_teams] * 2
    steps += [world.credit] * 3 + [world.close] * 4
    for step in rng.sample(steps, len(steps)):
        step()
    for month in [*rng.sample(MONTHS, len(MONTHS)), LAST]:
        world.close(month)

    invoices = [closing.invoice for closing in Book(warehouse).closed.values()]
    hours, amounts, lines = Counter(), Counter(), Counter()
    for invoice in invoices:
        assert Fraction(invoice.total) == sum(Fraction(line.amount) for line in invoice.lines)
        for line in invoice.lines:
            assert (line.line_class == "usage") == (line.reason is None)
            key = line.usage_month, line.team, line.resource, Fraction(line.price)
            hours[key] += Fraction(line.quantity)
            amounts[key] += Fraction(line.amount)
            lines[key] += 1
    due = world.due()
    for key in due.keys() | hours.keys():
        assert abs(hours[key] - due.get(key, 0)) <= lines[key] * Fraction(1, 2 * 10**6)
        assert abs(amounts[key] - due.get(key, 0) * key[-1]) <= lines[key] * Fraction(1, 200)
