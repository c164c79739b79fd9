"""`slotstream top queue`."""

import click
import msgspec

from streams.answers.explanations import describe_amount, describe_budget_state
from streams.answers.queues import QueueSummary
from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, at_option, output_option, report_options
from streams.cli.render.output import note, print_chunks, print_rows, print_table
from streams.cli.sources import open_source
from streams.errors import InvalidInputError
from streams.messages.history import History
from streams.questions import jobs
from streams.questions.base import AtMoment
from streams.timestamps import parse_time

_AMOUNTS = ("allocated", "pending", "deserved", "guarantee", "capability")
_CSV_COLUMNS = ("cluster", "queue", "parent", "open", "weight", "runningJobs", "waitingJobs", *_AMOUNTS)
_NUMBERS = ("ALLOCATED", "PENDING", "DESERVED", "GUARANTEE", "LIMIT", "PAST GPU-HOURS")
_HEADINGS = ("CLUSTER", "QUEUE", "STATE", "WEIGHT", "RUNNING", "WAITING", *_NUMBERS, "OTHER LIMITS")
_BUDGET_HEADINGS = ("CLUSTER", "BUDGET OF", "PERIOD", "USED", "LIMIT", "STATE", "UNIT")
_USER_HEADINGS = ("CLUSTER", "QUEUE", "USER", "PAST GPU-HOURS")


@click.command("queue")
@report_options
@output_option
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--resource", default="gpus", help="What a table or CSV counts, such as cpu. Default: GPUs.")
@at_option
def command(common: Common, output: str, names: tuple[str, ...], resource: str, at: str | None) -> None:
    """Queues with their shares, limits and budgets. Name one to see its users too."""
    with open_source(common) as source:
        queues = source.ask(jobs.queues, AtMoment(cluster=common.cluster, at=at))
        if not queues and not names and output == "table":
            note(why_empty(source, common.cluster, "No queue is recorded."))
            return
    counted = {each for queue in queues for amount in _AMOUNTS for each in getattr(queue, amount)}
    if counted and resource not in {"gpus", *counted}:
        note(f"No queue counts {resource}: give --resource one of {', '.join(sorted(counted))}.")
    if missing := [queue for queue in queues if not (queue.defined or queue.running_jobs)]:
        queues = [queue for queue in queues if queue not in missing]
        named = ", ".join(sorted({queue.queue for queue in missing}))
        note(f"Jobs wait in queues that do not exist: {named}. `slotstream top job --queue NAME` lists them.")
    known = {queue.queue for queue in queues}
    if unknown := set(names) - known:
        raise InvalidInputError(f"there is no queue {min(unknown)!r}: `slotstream top queue` lists them")
    queues = [queue for queue in queues if not names or queue.queue in names]
    if output != "table":
        rows = (msgspec.to_builtins(q) | (_amounts(q, resource) if output == "csv" else {}) for q in queues)
        print_rows(rows, _CSV_COLUMNS, output)
    else:
        first = 0 if len({queue.cluster for queue in queues}) > 1 else 1
        print_table(_HEADINGS[first:], (_cells(queue, resource)[first:] for queue in queues), right=_NUMBERS)
        for headings, more in (
            (_BUDGET_HEADINGS, _budget_rows(queues)),
            (_USER_HEADINGS, _user_rows(queues) if names else []),
        ):
            if more:
                print_chunks(["\n"])
                print_table(headings[first:], (row[first:] for row in more))


def _amounts(queue: QueueSummary, resource: str) -> dict[str, float | None]:
    amounts = {name: getattr(queue, name).get(resource) for name in _AMOUNTS}
    return amounts | {name: amounts[name] or 0 for name in ("allocated", "pending")}


def _cells(queue: QueueSummary, resource: str) -> tuple[object, ...]:
    other_limits = (
        f"{name}={describe_amount(limit, name)}"
        for name, limit in sorted(queue.capability.items())
        if name != resource
    )
    return (
        queue.cluster,
        "  " * queue.depth + queue.queue,
        "Open" if queue.open else "Closed" if queue.defined else "NotFound",
        queue.weight,
        queue.running_jobs,
        queue.waiting_jobs,
        *(
            None if each is None else describe_amount(each, resource)
            for each in _amounts(queue, resource).values()
        ),
        (share := _history(queue).fair_share) and describe_amount(share.gpu_hours),
        ", ".join(other_limits),
    )


def _history(queue: QueueSummary) -> History:
    return msgspec.convert(queue.history, History)


def _budget_rows(queues: list[QueueSummary]) -> list[tuple[object, ...]]:
    """One row for each budget, as last recorded. A budget may apply to several queues."""
    rows: dict[tuple[object, ...], tuple[object, ...]] = {}
    for queue in sorted(queues, key=lambda each: parse_time(each.changed)):
        for each in _history(queue).budgets:
            used, limit = (
                (each.cost, each.limit_cost) if each.currency else (each.gpu_hours, each.limit_gpu_hours)
            )
            key = (queue.cluster, each.owner, each.period, each.currency, limit)
            rows[key] = (*key[:3], used, limit, describe_budget_state(each), each.currency or "GPU-hours")
    return [rows[key] for key in sorted(rows)]


def _user_rows(queues: list[QueueSummary]) -> list[tuple[object, ...]]:
    shares = ((queue, _history(queue).fair_share) for queue in queues)
    return [
        (queue.cluster, queue.queue, user, hours)
        for queue, share in shares
        for user, hours in (share.users.items() if share else ())
    ]
