"""Describes a job's state in sentences, for `explain` and the web page."""

from collections.abc import Iterator, Mapping

from streams.answers.interventions import explain_interventions
from streams.answers.jobs import Explanation, JobSummary
from streams.messages.events import BudgetUse
from streams.messages.history import Budget
from streams.messages.records import Shortfall

_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def describe_amount(amount: float, resource: str = "") -> str:
    """Format an amount briefly, in GiB if the resource is counted in bytes."""
    if resource.removeprefix("requests.").removeprefix("limits.").startswith(_IN_BYTES):
        return f"{describe_amount(amount / 2**30)} GiB"
    return f"{amount:,.2f}".rstrip("0").rstrip(".") if not 0 < amount < 0.01 else f"{amount:.2g}"


def describe_seconds(seconds: float) -> str:
    """Format a duration in at most two units, as kubectl shows an age."""
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if days:
        return f"{days}d{hours % 24}h"
    if hours:
        return f"{hours}h{minutes % 60}m"
    return f"{minutes}m" if minutes else f"{int(seconds)}s"


def describe_roles(job: JobSummary) -> str:
    return ",".join(f"{role.role}:{role.replicas}" for role in job.training.roles) if job.training else ""


def explain_job(job: JobSummary, waited: Mapping[str, float] | None = None) -> list[tuple[str, str]]:
    """Describe a job as pairs of a heading and a sentence. A heading may repeat."""
    asks = f"{describe_count(job.requested_gpus, 'GPU')} in {describe_count(job.pods, 'pod')}"
    if job.min_members > 1:
        asks += f", of which {job.min_members} must start together"
    lines = [
        ("Job", f"{job.namespace}/{job.job} ({job.kind}) of {job.user}, in cluster {job.cluster}"),
        ("Queue", f"{job.queue}, at priority {job.priority}"),
        ("Asks for", asks),
        ("State", _state(job)),
    ]
    if waited:
        parts = ", ".join(f"{describe_seconds(seconds)} {cause}" for cause, seconds in waited.items())
        lines.append(("Waited", f"{describe_seconds(sum(waited.values()))}: {parts}"))
    if job.preemptions:
        lines.append(("Preempted", describe_count(job.preemptions, "time")))
    lines += explain_interventions(job.interventions, running=job.state == "running")
    if job.spared_because and job.state != "finished":
        lines.append(("Never evicted", job.spared_because))
    if job.holds_gpus_after_finishing:
        held = describe_count(job.allocated_gpus, "GPU")
        lines.append(("Warning", f"it has finished, yet its pods still hold {held}; delete the job"))
    if job.waiting:
        lines += _wait(job.waiting, job.queue)
    elif job.state == "waiting":
        lines.append(("Reason", _unexplained(job)))
    return lines


def _state(job: JobSummary) -> str:
    used = f"{describe_amount(job.gpu_hours)} GPU-hours"
    match job.state:
        case "finished":
            return f"{job.outcome} at {job.finished}, after {used}"
        case "running":
            where = describe_count(len(job.nodes), "node") if len(job.nodes) > 4 else ", ".join(job.nodes)
            return f"running with {describe_count(job.bound_pods, 'pod')} on {where}; {used} so far"
        case "placed":
            acts = "its pods are being bound" if job.mode == "bind" else "shadow mode does not bind its pods"
            return f"placed; {acts}"
    return f"waiting; submitted {describe_seconds(job.age_seconds)} ago, at {job.submitted}"


def _wait(wait: Explanation, queue: str) -> Iterator[tuple[str, str]]:
    yield "Reason", f"{wait.reason}: {wait.message}" if wait.message else wait.reason
    for shortfall in wait.shortfalls:
        yield "Short of", _shortfall(shortfall, wait.usable_nodes)
    if wait.nodes:
        causes = sorted(wait.nodes.items(), key=lambda cause: (-cause[1], cause[0]))
        yield "Nodes", "; ".join(f"{count} {cause}" for cause, count in causes)
    if wait.place:
        yield "In line", f"{wait.place} of {wait.waiting_in_queue} in queue {queue}"
    elif wait.waiting_in_queue:
        yield "In line", f"one of {wait.waiting_in_queue} in queue {queue}, not among the first"
    if share := wait.history.fair_share:
        parts = [f"the queue {describe_amount(share.gpu_hours)}"]
        parts += [f"{user} {describe_amount(hours)}" for user, hours in share.users.items()]
        yield "Past use", f"{', '.join(parts)} GPU-hours, halving every {share.half_life}; less goes first"
    for budget in wait.history.budgets:
        yield "Budget", _budget(budget)
    yield "Expected start", wait.expected_start or "unknown"


def describe_budget_state(budget: Budget) -> str:
    consequence = "jobs go last" if budget.when_spent == "last" else "no job starts"
    return f"spent: {consequence}" if budget.spent else "open"


def describe_budget_use(budget: Budget | BudgetUse) -> str:
    if budget.limit_cost is not None:
        return f"{budget.cost:,.2f} of {budget.limit_cost:,.2f} {budget.currency}"
    return f"{describe_amount(budget.gpu_hours or 0)} of {describe_amount(budget.limit_gpu_hours or 0)} GPU-hours"


def _budget(budget: Budget) -> str:
    text = f"{budget.owner} has used {describe_budget_use(budget)} in {budget.period}"
    return f"{text}; {describe_budget_state(budget)} until {budget.renews}" if budget.spent else text


def _shortfall(shortfall: Shortfall, usable_nodes: int) -> str:
    resource = shortfall.resource
    needed, left, missing = (
        describe_amount(amount, resource)
        for amount in (shortfall.needed, shortfall.available, shortfall.needed - shortfall.available)
    )
    if not shortfall.nodes:
        return f"{resource}, by {missing}: it needs {needed}, and {shortfall.limit or 'its limit'} has {left} left"
    return (
        f"{resource}, by {missing} or more on {shortfall.nodes} of the {describe_count(usable_nodes, 'node')}"
        f" it could use: a pod needs {needed}, and the most free on any of those is {left}"
    )


def _unexplained(job: JobSummary) -> str:
    if job.training and job.training.phase == "Suspended":
        return "it is suspended, and has no pods to place until it is resumed"
    if job.mode == "observe":
        return "none is known: in observe mode another scheduler decides; `--mode shadow` would give reasons"
    return "none is recorded: its pods are yet to be tried, or they name another scheduler"


def describe_count(amount: float, noun: str) -> str:
    return f"{describe_amount(amount)} {noun}{'' if amount == 1 else 's'}"
