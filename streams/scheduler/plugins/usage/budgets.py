"""How much of each budget has been used in its current period."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from zoneinfo import ZoneInfo

import msgspec

from streams.billing.resources import UNITS
from streams.billing.tariff import Tariff
from streams.messages.frames import UsageSnapshot
from streams.messages.history import budget_owner
from streams.messages.records import Allocation
from streams.model.resource import CARD
from streams.periods import find_zone, period_start, period_starts
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.framework.session import Session
from streams.scheduler.plugins.usage.tracker import UsageTracker, Use
from streams.settings.billing import PRICE_SELECTORS, BillingRules, Resource
from streams.settings.scheduling import EACH_TEAM, EACH_USER, BudgetSettings
from streams.timestamps import HOUR, LATEST


@dataclass(slots=True, eq=False)
class Account:
    """One budget; for one user or team, if it applies to each. Money is counted like GPUs, in `CARD` parts."""

    budget: BudgetSettings
    user: str
    team: str
    period_start: int = 0
    period_end: int = 0
    time: int = 0
    rate: int = 0
    """The GPUs that are held, or what an hour costs."""
    used: int = 0
    """The rate times milliseconds, as of `time`. Whole numbers, so that a limit is reached exactly."""
    spent: bool = False
    warned: float = 0
    """The highest part of the limit that has been announced in this period."""

    @property
    def name(self) -> str:
        return budget_owner(self.budget.queue, self.user, self.team)

    @property
    def amount(self) -> float:
        """In GPU-hours or in money."""
        return self.used / (CARD * HOUR)

    def left_until(self, part: float) -> int:
        return round(part * self.budget.limit * HOUR) * CARD - self.used


class BudgetTracker(UsageTracker):
    def __init__(self, session: Session) -> None:
        super().__init__(session.cluster)
        self._session = session
        self._budgets = session.settings.budgets
        self._zone = find_zone(session.settings.budget_time_zone)
        self._is_billed = any(budget.is_billed for budget in self._budgets)
        self.accounts: dict[tuple[int, str, str], Account] = {}
        self.changed: dict[Account, None] = {}
        self._charged: dict[tuple[str, str, str], list[Account]] = {}
        """By queue, user and team."""
        self._held: Counter[Use] = Counter()
        self._tree: QueueTree | None = None
        self._adopt(session.billing)

    @property
    def next_change(self) -> int:
        """When a price or a team next changes."""
        return self._cuts[bisect_right(self._cuts, self._rated_at)]

    def accounts_of(self, queue: str, user: str, namespace: str) -> list[Account]:
        """Those that this user's use of this queue, in this namespace, is charged to now."""
        self.catch_up()
        return self._accounts(queue, user, self._team(self.now, namespace, user))

    def seen_in(self, queue: str) -> list[Account]:
        """The accounts of a queue and of those above it, and of all who have used it."""
        self.catch_up()
        self._accounts(queue, "", "")
        return [each for key, accounts in self._charged.items() if key[0] == queue for each in accounts]

    def zone_of(self, account: Account) -> ZoneInfo:
        return find_zone(self.tariff.rules.timezone) if account.budget.is_billed else self._zone

    def use_of(self, record: Allocation) -> Use | None:
        if not self._is_billed:
            return super().use_of(record)
        gpus, place = record.gpu_numerator * CARD // record.gpu_denominator, _place(record)
        return Use(
            record.queue, record.user, gpus, record.namespace, record.cpu_milli, record.memory_bytes, place
        )

    def restart(self, snapshot: UsageSnapshot) -> None:
        self._held.clear()
        if snapshot.billing is not None:
            self._adopt(msgspec.convert(snapshot.billing, BillingRules))
        self.catch_up()
        for account in self.accounts.values():
            account.rate = account.used = 0
        self.changed.update(dict.fromkeys(self.accounts.values()))
        for account, past in self._past(snapshot):
            self.advance(account)
            if snapshot.until >= account.period_start:
                account.used += round(past * CARD)

    def step(self, use: Use, pods: int, time: int) -> None:
        self.catch_up()
        now = self.now
        cuts = self._cuts[bisect_right(self._cuts, time) : bisect_right(self._cuts, now)]
        for start, end in pairwise((time, *cuts, now)):
            for account, rate in self._rates(use, start):
                self.advance(account)
                account.used += pods * rate * max(0, end - max(start, account.period_start))
        for account, rate in self._rates(use, now):
            account.rate += pods * rate
            self.changed[account] = None
        self._held[use] += pods
        if not self._held[use]:
            del self._held[use]

    def advance(self, account: Account, time: int | None = None) -> None:
        """Count an account up to a time, by default the present. `catch_up` must have come first."""
        time, period = self.now if time is None else time, account.budget.period
        if time >= account.period_end:
            zone = self.zone_of(account)
            start = period_start(time, period, zone)
            account.warned = account.warned if start == account.period_start else 0
            account.time, account.period_start, account.used = start, start, 0
            account.period_end = next(period_starts(time, period, zone))
        account.used += account.rate * (time - account.time)
        account.time = time

    def catch_up(self) -> None:
        """Follow the changes of prices and teams that have come due, and any change of a queue's parent."""
        while (cut := self.next_change) <= self.now:
            self._rate_anew(cut)
        if self._tree is not self._session.queues.tree:
            self._tree, self._charged = self._session.queues.tree, {}
            self._rate_anew(self.now)

    def _adopt(self, rules: BillingRules) -> None:
        self.tariff = Tariff(rules)
        changes = self.tariff.price_changes | self.tariff.team_changes if self._is_billed else set()
        self._cuts, self._rated_at = sorted({*changes, LATEST}), self.now
        for account in self.accounts.values():
            account.period_end = 0  # The zone may be another.

    def _rate_anew(self, time: int) -> None:
        """From this time on, charge the running pods to the accounts and at the prices that then apply."""
        self._rated_at = time
        for account in self.accounts.values():
            self.advance(account, time)
            account.rate = 0
        for use, pods in self._held.items():
            for account, rate in self._rates(use, time):
                self.advance(account, time)
                account.rate += pods * rate
        self.changed.update(dict.fromkeys(self.accounts.values()))

    def _past(self, snapshot: UsageSnapshot) -> Iterator[tuple[Account, float]]:
        for use in snapshot.uses:
            for account in self._accounts(use.queue, use.user, ""):
                if not account.budget.is_billed:
                    yield account, use.by_period.get(account.budget.period, 0)
        for charges in snapshot.charges:
            for account in self._accounts(charges.queue, charges.user, charges.team):
                budget = account.budget
                if budget.cost is not None:
                    yield account, charges.cost.get(budget.period, 0) * HOUR
                elif budget.is_billed:
                    yield account, charges.gpu_ms.get(budget.period, 0)

    def _rates(self, use: Use, time: int) -> Iterator[tuple[Account, int]]:
        for account in self._accounts(use.queue, use.user, self._team(time, use.namespace, use.user)):
            yield account, use.gpus if account.budget.cost is None else self._hourly_cost(use, time)

    def _hourly_cost(self, use: Use, time: int) -> int:
        amounts: dict[Resource, float] = {
            "gpu": use.gpus / CARD,
            "cpu": use.cpu_milli / UNITS["cpu"].scale,
            "memory": use.memory_bytes / UNITS["memory"].scale,
        }
        return round(
            self.tariff.hourly_cost(time, dict(zip(PRICE_SELECTORS, use.place, strict=True)), amounts) * CARD
        )

    def _team(self, time: int, namespace: str, user: str) -> str:
        return self.tariff.team(time, namespace, user) if self._is_billed else ""

    def _accounts(self, queue: str, user: str, team: str) -> list[Account]:
        accounts = self._charged.get((queue, user, team))
        if accounts is None:
            queues = {"", queue, *(each.name for each in self._session.queues.tree.path(queue))}
            matching = {
                index: budget
                for index, budget in enumerate(self._budgets)
                if budget.queue in queues
                and budget.user in ("", user, user and EACH_USER)
                and budget.team in ("", team, team and EACH_TEAM)
            }
            accounts = self._charged[queue, user, team] = [
                self._account(index, budget.user and user, budget.team and team)
                for index, budget in matching.items()
                if not any(_displaces(other, budget) for other in matching.values())
            ]
        return accounts

    def _account(self, index: int, user: str, team: str) -> Account:
        account = self.accounts.get((index, user, team))
        if account is None:
            account = self.accounts[index, user, team] = Account(self._budgets[index], user, team)
            self.changed[account] = None
        return account


def _place(record: Allocation) -> tuple[str, ...]:
    return tuple([getattr(record, name) for name in PRICE_SELECTORS])


def _displaces(own: BudgetSettings, general: BudgetSettings) -> bool:
    """Whether a user's or a team's own budget takes the place of one for `*` in the same unit."""
    for_user = general.user == EACH_USER and own.user not in ("", EACH_USER) and own.team == general.team
    for_team = general.team == EACH_TEAM and own.team not in ("", EACH_TEAM) and own.user == general.user
    return (for_user or for_team) and (own.cost is None) == (general.cost is None)
