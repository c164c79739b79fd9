"""Budgets in GPU-hours: warns as one runs out, then lets its jobs go last or not start. It evicts nobody."""

from collections.abc import Mapping
from heapq import nlargest
from typing import Any

import msgspec

from streams.messages import events
from streams.messages.history import Budget, History
from streams.messages.records import Allocation
from streams.model import JobInfo
from streams.periods import find_zone, period_name
from streams.scheduler.framework.hooks import Hooks, ValidateResult
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session, read_arguments
from streams.scheduler.framework.wakeups import ClusterEvent
from streams.scheduler.pending.request import has_placed_pods
from streams.scheduler.plugins.usage.budgets import Account, BudgetTracker
from streams.scheduler.plugins.usage.services import Services
from streams.settings.section import Section
from streams.timestamps import format_time

_ACCOUNTS_SHOWN = 200


class _Budgets:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._cluster = session.cluster
        self._zone = find_zone(session.settings.budget_time_zone)
        self.use = BudgetTracker(session)
        self._due: dict[Account, int] = {}
        self._next_due = 0
        self._services = Services(session.cluster)
        self._held_back: set[tuple[str, str]] = set()
        """The workloads, by namespace and name, of which a pod may become a replacement once another leaves."""
        self._last_charged: dict[Account, Allocation] = {}

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        self.use.note_allocation(before, record)
        if (record.end or record.terminating_at) and (record.namespace, record.workload) in self._held_back:
            self._held_back.clear()
            self._session.wakeups.post(ClusterEvent.BUDGET_CHANGED)
        if record.gpu_numerator:
            self._last_charged.update(dict.fromkeys(self.use.accounts_of(record.queue, record.user), record))

    def review(self) -> None:
        """Look at the accounts that have been charged, or that have reached a threshold or a period's end."""
        now, accounts, self.use.changed = self._cluster.now, self.use.changed, {}
        if now >= self._next_due:
            accounts.update((account, None) for account, due in self._due.items() if due <= now)
        turned = [account for account in accounts if self._review(account)]
        if accounts and self._due:
            self._next_due = min(self._due.values())
        if self._due:
            self._session.wakeups.post_at(ClusterEvent.TICK, self._next_due)
        if turned:
            self._held_back.clear()
            self._session.wakeups.post(ClusterEvent.BUDGET_CHANGED)

    def refusal(self, job: JobInfo) -> ValidateResult | None:
        account = self._spent(job, "stop")
        if account is None:
            return None
        budget = account.budget
        message = (
            f"{account.name} has spent its {budget.period} budget of {budget.gpu_hours:,g} GPU-hours,"
            f" which renews at {format_time(account.period_end)}"
        )
        return ValidateResult(False, Reason.BUDGET_SPENT, message)

    def goes_last(self, job: JobInfo) -> bool:
        return self._spent(job, "last") is not None

    def history(self, queue: str) -> dict[str, Any]:
        """The budgets of the queue and of those above it, and those of the users who have used it."""
        accounts = dict.fromkeys(self.use.accounts_of(queue, "")) | dict.fromkeys(self.use.seen_in(queue))
        for account in accounts:
            self.use.advance(account)
        shown = nlargest(_ACCOUNTS_SHOWN, accounts, key=lambda each: (not each.user, -each.left_until(1)))
        return dict(msgspec.to_builtins(History(budgets=[self._describe(account) for account in shown])))

    def _describe(self, account: Account) -> Budget:
        return Budget(
            queue=account.budget.queue,
            user=account.user,
            period=self._period(account),
            gpu_hours=round(account.gpu_hours, 2),
            limit_gpu_hours=account.budget.gpu_hours,
            spent=account.left_until(1) <= 0,
            when_spent=account.budget.when_spent,
            renews=format_time(account.period_end),
        )

    def _spent(self, job: JobInfo, consequence: str) -> Account | None:
        for account in self.use.accounts_of(job.queue, job.user):
            if not account.period_end:
                self._review(account)
            if account.spent and account.budget.when_spent == consequence and _is_charged(job):
                if self._services.is_replacement(job):
                    return None
                self._held_back.add((job.namespace, job.run.workload))
                self._warn(account, job)
                return account
        return None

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
        if account.gpus > 0 or (account.spent and account.budget.gpu_hours):
            ahead = [left for part in (*account.budget.warn_at, 1) if (left := account.left_until(part)) > 0]
            reached = [account.time - (-left // account.gpus) for left in ahead] if account.gpus > 0 else []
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
            period=period,
            gpu_hours=account.gpu_hours,
            limit_gpu_hours=budget.gpu_hours,
            spent=part >= 1,
        )
        key = f"budget/{budget.queue}/{account.user}/{period}/{budget.gpu_hours:g}/{part:g}"
        recorder.emit(events.BudgetWarning, job, data, key)

    def _period(self, account: Account) -> str:
        return period_name(account.period_start, account.budget.period, self._zone)


def _is_charged(job: JobInfo) -> bool:
    """Whether budgets apply: not to a job without GPUs, nor to a repair, without which a gang wastes its nodes."""
    repairing = job.min_available > 1 and has_placed_pods(job) and not job.ready()
    return not repairing and any(task.shape.gpu.dialect for task in job.tasks.values())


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
