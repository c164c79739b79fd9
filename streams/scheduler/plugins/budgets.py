"""Budgets in GPU-hours or money: warns as one runs out, then lets its jobs go last or not start. It evicts nobody."""

from collections.abc import Mapping
from heapq import nlargest
from typing import Any

import msgspec

from streams.messages import events
from streams.messages.history import Budget, History
from streams.messages.records import Allocation
from streams.model import JobInfo
from streams.model.protection import is_critical
from streams.periods import period_name
from streams.scheduler.framework.hooks import Hooks, ValidateResult
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session, read_arguments
from streams.scheduler.framework.wakeups import ClusterEvent
from streams.scheduler.pending.request import is_short_gang
from streams.scheduler.plugins.usage.budgets import Account, BudgetTracker
from streams.scheduler.plugins.usage.services import Services
from streams.settings.section import Section
from streams.timestamps import LATEST, format_time

_ACCOUNTS_SHOWN = 200


class _Budgets:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._cluster = session.cluster
        self.use = BudgetTracker(session)
        self._due: dict[Account, int] = {}
        self._next_due = 0
        self._services = Services(session.cluster)
        self._held_back: set[tuple[str, str]] = set()
        """The workloads, by namespace and name, of which a pod may become a replacement once another leaves."""
        self._terms = (self.use.tariff.rules, self.use.next_change)
        self._last_charged: dict[Account, Allocation] = {}

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        self.use.note_allocation(before, record)
        if (record.end or record.terminating_at) and (record.namespace, record.workload) in self._held_back:
            self._held_back.clear()
            self._session.wakeups.post(ClusterEvent.BUDGET_CHANGED)
        if self.use.use_of(record):
            for account in self.use.accounts_of(record.queue, record.user, record.namespace):
                if record.gpu_numerator or account.budget.cost is not None:
                    self._last_charged[account] = record

    def review(self) -> None:
        """Look at the accounts that have been charged, or that have reached a threshold or a period's end."""
        self.use.catch_up()
        now, accounts, self.use.changed = self._cluster.now, self.use.changed, {}
        if now >= self._next_due:
            accounts.update((account, None) for account, due in self._due.items() if due <= now)
        turned = [account for account in accounts if self._review(account)]
        if accounts and self._due:
            self._next_due = min(self._due.values())
        if self._due:
            self._session.wakeups.post_at(ClusterEvent.TICK, self._next_due)
        if self.use.next_change < LATEST:
            self._session.wakeups.post_at(ClusterEvent.TICK, self.use.next_change)
        # A waiting job may have passed to another team, whose budget is open.
        terms = (self.use.tariff.rules, self.use.next_change)
        terms_changed, self._terms = terms != self._terms, terms
        if turned or terms_changed:
            self._held_back.clear()
            self._session.wakeups.post(ClusterEvent.BUDGET_CHANGED)

    def refusal(self, job: JobInfo) -> ValidateResult | None:
        account = self._spent(job, "stop")
        if account is None:
            return None
        budget = account.budget
        currency = self.use.tariff.rules.currency
        limit = f"{budget.limit:,g} GPU-hours" if budget.cost is None else f"{budget.cost:,.2f} {currency}"
        message = (
            f"{account.name} has spent its {budget.period} budget of {limit},"
            f" which renews at {format_time(account.period_end)}"
        )
        return ValidateResult(False, Reason.BUDGET_SPENT, message)

    def goes_last(self, job: JobInfo) -> bool:
        return self._spent(job, "last") is not None

    def history(self, queue: str) -> dict[str, Any]:
        """The budgets of the queue and of those above it, and those of the users who have used it."""
        accounts = dict.fromkeys(self.use.seen_in(queue))
        for account in accounts:
            self.use.advance(account)
        shown = nlargest(_ACCOUNTS_SHOWN, accounts, key=lambda each: (not each.user, -each.left_until(1)))
        return dict(msgspec.to_builtins(History(budgets=[self._describe(account) for account in shown])))

    def _describe(self, account: Account) -> Budget:
        return Budget(
            queue=account.budget.queue,
            user=account.user,
            team=account.team,
            spent=account.left_until(1) <= 0,
            **self._figures(account, round(account.amount, 2)),
        )

    def _figures(self, account: Account, amount: float) -> dict[str, Any]:
        budget, in_money = account.budget, account.budget.cost is not None
        return {
            "period": self._period(account),
            "gpu_hours": None if in_money else amount,
            "limit_gpu_hours": budget.gpu_hours,
            "cost": amount if in_money else None,
            "limit_cost": budget.cost,
            "currency": self.use.tariff.rules.currency if in_money else "",
            "when_spent": budget.when_spent,
            "renews": format_time(account.period_end),
        }

    def _spent(self, job: JobInfo, consequence: str) -> Account | None:
        for account in self.use.accounts_of(job.queue, job.user, job.namespace):
            if not account.period_end:
                self._review(account)
            if account.spent and account.budget.when_spent == consequence and self._is_charged(job, account):
                if self._services.is_replacement(job):
                    return None
                self._held_back.add((job.namespace, job.run.workload))
                self._warn(account, job)
                return account
        return None

    def _is_charged(self, job: JobInfo, account: Account) -> bool:
        """Whether a job would add to an account. A repair is let through, since without it a gang wastes its nodes."""
        rates = self.use.tariff.rates
        all_cost = account.budget.cost is not None and bool(rates["cpu"] or rates["memory"])
        return not is_short_gang(job) and any(
            task.shape.gpu.dialect or (all_cost and not is_critical(task)) for task in job.tasks.values()
        )

    def _review(self, account: Account) -> bool:
        """Bring an account up to date, and return whether it has become spent or is no longer."""
        was_spent, ended = account.spent, account.period_end
        self.use.advance(account)
        account.spent = account.left_until(1) <= 0
        record = self._last_charged.get(account)
        if record:
            job = JobInfo("", record.job, record.namespace, record.job_uid, record.queue, record.user)
            self._warn(account, job)
        self._due.pop(account, None)
        if account.rate > 0 or (account.spent and account.budget.limit):
            ahead = [left for part in (*account.budget.warn_at, 1) if (left := account.left_until(part)) > 0]
            reached = [account.time - (-left // account.rate) for left in ahead] if account.rate > 0 else []
            self._due[account] = min([account.period_end, *reached])
        return account.spent != was_spent or (account.spent and account.period_end != ended)

    def _warn(self, account: Account, job: JobInfo) -> None:
        """Warn once for each threshold and period. Of several that are passed at once, only the highest is told."""
        budget = account.budget
        part = max((each for each in (*budget.warn_at, 1) if account.left_until(each) <= 0), default=0)
        if part <= account.warned:
            return
        account.warned, recorder, period = part, self._session.recorder, self._period(account)
        data = events.BudgetUse(
            **recorder.about(job),
            budget=account.name,
            owner=events.BudgetOwner(budget.queue, account.user, account.team),
            threshold=part,
            spent=part >= 1,
            **self._figures(account, account.amount),
        )
        key = f"budget/{budget.queue}/{account.user}/{period}/{budget.limit:g}/{part:g}"
        key += f"/{account.team}/{data.currency}" if budget.is_billed else ""
        recorder.emit(events.BudgetWarning, job, data, key)

    def _period(self, account: Account) -> str:
        return period_name(account.period_start, account.budget.period, self.use.zone_of(account))


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    if not session.settings.budgets:
        return Hooks()
    budgets = _Budgets(session)
    return Hooks(
        job_valid=budgets.refusal,
        goes_last=budgets.goes_last,
        cycle_begins=budgets.review,
        usage=budgets.use.note_snapshot,
        allocation=budgets.note_allocation,
        history=budgets.history,
    )
