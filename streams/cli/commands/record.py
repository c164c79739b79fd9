"""`slotstream record`."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from streams.cli.options import Common, common_options
from streams.cli.render.output import note, progress
from streams.errors import InvalidInputError, SlotstreamError
from streams.logs import configure_logging
from streams.settings import Settings

if TYPE_CHECKING:
    from streams.connector import KubeClient
    from streams.replay.recordings.writer import Recorder


@click.command("record")
@click.argument("out", type=click.Path(allow_dash=True))
@click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, then in-cluster.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option("--duration", metavar="TIME", help="Stop this long after the first list, such as 0, 90s or 8h.")
@common_options
def command(
    common: Common, out: str, kubeconfig: str | None, context: str | None, duration: str | None
) -> None:
    """Save a cluster's pruned events as JSON Lines for `replay`, until interrupted.

    OUT is a new file, compressed if it ends in .gz or .zst, or - for standard output.
    """
    from streams.connector import KubeClient
    from streams.settings.section import Duration

    limit = None if duration is None else Duration(duration).seconds
    if out != "-" and Path(out).is_file() and Path(out).stat().st_size:
        raise InvalidInputError(f"{out} exists: name a new file, as replay reads several in turn")
    configure_logging(common.settings.log)
    asyncio.run(_record(KubeClient(kubeconfig, context), common.settings, out, limit))


async def _record(client: "KubeClient", settings: Settings, out: str, limit: float | None) -> None:
    from streams.replay.recordings.writer import Recorder

    async with client:
        # Fail before the file is made; from here on an outage is waited out.
        await client.request("GET", "/api")
        note(f"Listing {client.server}.")
        with _open(out) as file, progress("Events recorded") as advance:
            recorder = Recorder(file)
            await _follow_until_stopped(client, settings, recorder, limit, advance)
            recorder.write_clock()
    if not recorder.listed:
        raise SlotstreamError(f"stopped before the cluster was listed, so {out} is incomplete")
    note(f"Recorded {recorder.changes:,} events.")


async def _follow_until_stopped(
    client: "KubeClient",
    settings: Settings,
    recorder: "Recorder",
    limit: float | None,
    advance: Callable[[float], None],
) -> None:
    from streams.connector.watch.follow import follow
    from streams.kube.kinds import KINDS
    from streams.messages.frames import Frame

    loop = asyncio.get_running_loop()

    async def write(frame: Frame) -> None:
        changes, listed = recorder.changes, recorder.listed
        recorder.write(frame)
        advance(recorder.changes - changes)
        if recorder.listed and not listed:
            note("The cluster is listed; recording its changes. Press Ctrl-C to stop.")
            if limit is not None:
                loop.call_later(limit, following.cancel)

    following = asyncio.create_task(follow(client, settings, KINDS.values(), write))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, following.cancel)
    with suppress(asyncio.CancelledError):
        await following


def _open(out: str) -> AbstractContextManager[BinaryIO]:
    from xopen import xopen

    # Without threads no compressor runs as a child, which Ctrl-C would end before the last line.
    return nullcontext(sys.stdout.buffer) if out == "-" else xopen(out, "wb", threads=0)
