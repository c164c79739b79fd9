"""How much of each budget has been used in its current period."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from streams.messages.frames import PastUse
from streams.messages.history import budget_owner
from streams.model.resource import CARD
from streams.periods import find_zone, period_start, period_starts
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.framework.session import Session
from streams.scheduler.plugins.usage.tracker import UsageTracker
from streams.settings.scheduling import EACH_USER, BudgetSettings
from streams.timestamps import HOUR


@dataclass(slots=True, eq=False)
class Account:
    """One budget; for one user, if it applies to each."""

    budget: BudgetSettings
    user: str
    period_start: int = 0
    period_end: int = 0
    time: int = 0
    gpus: int = 0
    used: int = 0
    """`CARD` parts times milliseconds, as of `time`. Whole numbers, so that a limit is reached exactly."""
    spent: bool = False
    warned: float = 0
    """The highest part of the limit that has been announced in this period."""

    @property
    def name(self) -> str:
        return budget_owner(self.budget.queue, self.user)

    @property
    def gpu_hours(self) -> float:
        return self.used / (CARD * HOUR)

    def left_until(self, part: float) -> int:
        return round(part * self.budget.gpu_hours * HOUR) * CARD - self.used


class BudgetTracker(UsageTracker):
    def __init__(self, session: Session) -> None:
        super().__init__(session.cluster)
        self._session = session
        self._zone = find_zone(session.settings.budget_time_zone)
        self.accounts: dict[tuple[int, str], Account] = {}
        self.changed: dict[Account, None] = {}
        self._charged: dict[tuple[str, str], list[Account]] = {}
        self._held: Counter[tuple[str, str]] = Counter()
        """Both by queue and user."""
        self._tree: QueueTree | None = None

    def accounts_of(self, queue: str, user: str) -> list[Account]:
        """Those that this user's use of this queue is charged to."""
        if self._tree is not self._session.queues.tree:
            self._follow_tree()
        accounts = self._charged.get((queue, user))
        if accounts is None:
            queues = {"", queue, *(each.name for each in self._session.queues.tree.path(queue))}
            budgets = [each for each in enumerate(self._session.settings.budgets) if each[1].queue in queues]
            named = not user or any(budget.user == user for _, budget in budgets)
            accounts = self._charged[queue, user] = [
                self._account(index, budget, user if budget.user else "")
                for index, budget in budgets
                if budget.user in ("", user if named else EACH_USER)
            ]
        return accounts

    def seen_in(self, queue: str) -> list[Account]:
        return [each for (name, _), accounts in self._charged.items() if name == queue for each in accounts]

    def restart(self, until: int, uses: Iterable[PastUse]) -> None:
        self._held.clear()
        for account in self.accounts.values():
            account.gpus = account.used = 0
        self.changed.update(dict.fromkeys(self.accounts.values()))
        for use in uses:
            for account in self.accounts_of(use.queue, use.user):
                self.advance(account)
                if until >= account.period_start:
                    account.used += round(use.by_period.get(account.budget.period, 0) * CARD)

    def step(self, queue: str, user: str, gpus: int, time: int) -> None:
        for account in self.accounts_of(queue, user):
            self.advance(account)
            account.used += gpus * (self.now - max(time, account.period_start))
            account.gpus += gpus
            self.changed[account] = None
        self._held[queue, user] += gpus

    def advance(self, account: Account) -> None:
        now, period = self.now, account.budget.period
        if now >= account.period_end:
            account.time = account.period_start = period_start(now, period, self._zone)
            account.period_end = next(period_starts(now, period, self._zone))
            account.used = account.warned = 0
        account.used += account.gpus * (now - account.time)
        account.time = now

    def _follow_tree(self) -> None:
        """A queue may have another parent now, which pays for its pods from here on."""
        self._tree, self._charged = self._session.queues.tree, {}
        for account in self.accounts.values():
            self.advance(account)
            account.gpus = 0
        for (queue, user), gpus in self._held.items():
            for account in self.accounts_of(queue, user):
                self.advance(account)
                account.gpus += gpus
        self.changed.update(dict.fromkeys(self.accounts.values()))

    def _account(self, index: int, budget: BudgetSettings, user: str) -> Account:
        account = self.accounts.get((index, user))
        if account is None:
            account = self.accounts[index, user] = Account(budget, user)
            self.changed[account] = None
        return account
