"""`slotstream replay`."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from streams.cli.options import Common, common_options
from streams.cli.render.output import note, progress
from streams.errors import InvalidInputError, SlotstreamError

if TYPE_CHECKING:
    from streams.messages.events import Event
    from streams.replay.frames import Step
    from streams.replay.recordings import Recording

_STEPS_PER_UPDATE = 500


@click.command("replay")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--mode", type=click.Choice(["observe", "shadow"]), default="observe", help="shadow also decides."
)
@click.option("--events", metavar="OUT", help="Write the scheduling events here, one a line.")
@click.option("--kafka", envvar="SLOTSTREAM_KAFKA", metavar="HOSTS", help="Go through these brokers.")
@common_options
def command(
    common: Common,
    files: tuple[str, ...],
    mode: Literal["observe", "shadow"],
    events: str | None,
    kafka: str | None,
) -> None:
    """Send recorded events through the pipeline. `-` is standard input.

    FILE is what `kubectl get -o json|yaml` or `slotstream record` wrote: plain, gzip or zstd.
    """
    from streams.cli.backends import choose_backends
    from streams.logs import configure_logging
    from streams.replay.recordings import Recording
    from streams.replay.run import replay

    configure_logging(common.settings.log)
    backends = choose_backends(common, kafka, "replay")
    faults = 0

    def set_aside(place: str, cause: str) -> None:
        nonlocal faults
        faults += 1
        note(f"{place}: {cause}")

    recording = Recording(files, common.settings, set_aside)
    with ExitStack() as held:
        if "-" in files:
            held.enter_context(_first_interrupt_ignored())
        steps = _some_steps(recording, files)
        if "-" not in files:
            # Files that are no recording are refused before anything is made or overwritten.
            steps = chain([next(steps)], steps)
        on_event = _event_writer(events, files, held) if events else None
        advance = held.enter_context(progress("Replaying", recording.size))
        replay(
            _with_progress(steps, recording, advance),
            backends,
            mode,
            on_event,
            lambda letter: set_aside(letter.place, letter.cause),
        )
    if recording.late:
        note(
            f"{recording.first_late} has a time earlier than a line before it, as {recording.late:,} lines "
            "do in all; each was applied at the later time"
        )
    note(f"Replayed {recording.events:,} events into cluster {backends.cluster}.")
    if faults:
        raise SlotstreamError(f"{faults:,} of the lines or objects had to be set aside; the rest is stored")


@contextmanager
def _first_interrupt_ignored() -> Iterator[None]:
    """Ignore the first Ctrl-C.

    It also ends the `kubectl get --watch` that feeds the pipe, and what that has sent should be stored.
    """

    def finish(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        note("Storing the input when it ends. Press Ctrl-C again to give up.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, finish)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _some_steps(recording: "Recording", files: tuple[str, ...]) -> Iterator["Step"]:
    steps = iter(recording)
    if (first := next(steps, None)) is None:
        names = ", ".join(files[:3]) + " and others" * (len(files) > 3)
        raise InvalidInputError(
            f"there is nothing to replay in {'standard input' if names == '-' else names}: give what"
            " `slotstream record` or `kubectl get nodes,pods -A -o json` wrote."
            " A CSV list of jobs is for `slotstream simulate`"
        )
    yield first
    yield from steps


def _with_progress(
    steps: Iterator["Step"], recording: "Recording", advance: Callable[[float], None]
) -> Iterator["Step"]:
    shown = 0
    for count, step in enumerate(steps):
        if count % _STEPS_PER_UPDATE == 0:
            done = recording.position if recording.size else recording.events
            advance(done - shown)
            shown = done
        yield step


def _event_writer(path: str, inputs: tuple[str, ...], held: ExitStack) -> Callable[["Event"], None]:
    from streams.messages.base import encode

    if Path(path).exists() and any(each != "-" and os.path.samefile(each, path) for each in inputs):
        raise InvalidInputError(f"--events {path} would overwrite a file that is being replayed")
    try:
        file = held.enter_context(click.open_file(path, "wb"))
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None

    def write(event: "Event") -> None:
        file.write(encode(event) + b"\n")

    return write
