"""`slotstream job status`."""

from collections.abc import Iterator

import click
import msgspec

from streams.cli.commands.job._lookup import Target, look_up, offline_option, target_options
from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import print_chunks, print_document, print_rows
from streams.terminal import printable
from streams.texttable import table_lines
from streams.training.status import JobStatus, job_status

_LISTS = ("roles", "conditions", "pods")


@click.command("status")
@report_options
@target_options
@output_option
@offline_option
def command(common: Common, target: Target, output: str, offline: bool) -> None:
    """Show a job's phase, roles and pods, with GPU-hours and cost from the history."""
    live, stored = look_up(common, target, offline)
    status = job_status(target.namespace, target.name, live, stored.history)
    status.cost, status.currency = stored.cost, stored.currency
    status.unpriced_gpu_hours = stored.unpriced_gpu_hours
    if output == "table":
        print_chunks(f"{line}\n" for line in _lines(status))
    elif output == "csv":
        row = msgspec.to_builtins(status)
        print_rows([row], [column for column in row if column not in _LISTS], output)
    else:
        print_document(status, output)


def _lines(status: JobStatus) -> Iterator[str]:
    for heading, text in _summary_fields(status).items():
        if text:
            yield f"{heading + ':':<12}{printable(text)}"
    tables = (
        (
            ("ROLE", "REPLICAS", "ACTIVE", "GPUS EACH"),
            [(each.role, each.replicas, each.active, each.gpus) for each in status.roles],
        ),
        (
            ("POD", "NODE", "GPUS", "START", "END"),
            [(each.pod, each.node or None, each.gpus, each.start, each.end) for each in status.pods],
        ),
        (
            ("CONDITION", "STATUS", "SINCE", "MESSAGE"),
            [(each.type, each.status, each.last_transition_time, each.message) for each in status.conditions],
        ),
    )
    for headings, rows in tables:
        if rows:
            yield ""
            yield from table_lines(headings, rows)


def _summary_fields(status: JobStatus) -> dict[str, str | None]:
    cost = None if status.cost is None else f"{status.cost:,.2f} {status.currency}"
    if cost and status.unpriced_gpu_hours:
        cost += f", and {status.unpriced_gpu_hours:,.2f} GPU-hours without a price"
    warning = f"the job has ended, but its pods still hold {status.held_gpus:g} GPUs: delete it to free them"
    return {
        "Job": f"{status.namespace}/{status.name}",
        "Kind": status.kind,
        "Phase": f"{status.phase} ({status.reason})" if status.reason else status.phase,
        "Waiting": status.waiting and f"{status.waiting} (as the wait began; `explain` is current)",
        "User": status.user,
        "Queue": status.queue,
        "Created": status.created,
        "GPUs": f"{status.held_gpus:g} held of {status.gpus:g}",
        "GPU-hours": None if status.gpu_hours is None else f"{status.gpu_hours:,.2f}",
        "Cost": cost,
        "Warning": warning if status.holds_gpus_after_finishing else None,
    }
