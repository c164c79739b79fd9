"""The process that answers one question: an order on standard input, and an outlook or an error on standard output."""

import asyncio
import gc
import os
import pickle
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from streams.errors import NotFoundError, SlotstreamError, UnreachableError
from streams.forecast.forecaster import Order
from streams.forecast.lookahead import look_ahead
from streams.forecast.messages import Outlook
from streams.messages.base import Mode
from streams.pipeline.retry import Retrier
from streams.simulator.cluster_copy import ClusterCopy
from streams.timestamps import MINUTE, SECOND, format_time

_LOOK_AHEAD_SECONDS = 20
_OLDEST_STATE = 5 * MINUTE
_KAFKA_PATIENCE_SECONDS = 10
_NICENESS = 5


def main() -> None:
    os.nice(_NICENESS)
    # If memory runs out, Linux should end this process and not the scheduler.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    gc.disable()
    # A plugin may print.
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    answer: Outlook | SlotstreamError
    try:
        answer = _answer(pickle.load(sys.stdin.buffer))
    except SlotstreamError as error:
        answer = error
    pickle.dump(answer, answers)
    answers.flush()
    # Freeing an engine object by object takes seconds.
    os._exit(0)


def _answer(order: Order) -> Outlook:
    if order.kafka:
        mode, rows = asyncio.run(_read_kafka(order.kafka, order))
    else:
        mode, rows = order.mode, chain.from_iterable(iter(partial(pickle.load, sys.stdin.buffer), []))
    asked = time.time() * SECOND
    copy = ClusterCopy(order.cluster, order.settings, rows)
    cursor = copy.engine.cursor
    if not cursor.live:
        raise NotFoundError(f"no cluster {order.cluster} is being watched")
    if cursor.time < asked - _OLDEST_STATE:
        raise UnreachableError(
            f"the scheduler has seen nothing of the cluster since {format_time(cursor.time)}"
        )
    if cursor.relist_cause or not cursor.synced or cursor.lists.keys() - cursor.unavailable.keys():
        raise UnreachableError("the scheduler is listing the cluster: try again shortly")
    deadline = time.process_time() + _LOOK_AHEAD_SECONDS
    return look_ahead(copy, mode, order.question, lambda: time.process_time() > deadline)


async def _read_kafka(hosts: str, order: Order) -> tuple[Mode, Iterable[tuple[str, bytes]]]:
    from streams.kafka.client import KafkaClient
    from streams.kafka.clusters import last_checkpoint, present_mode

    async with KafkaClient(hosts, order.settings, Retrier(_KAFKA_PATIENCE_SECONDS)) as kafka:
        await kafka.connect()
        mode = await present_mode(kafka, order.cluster)
        if mode is None:
            raise NotFoundError(f"no cluster {order.cluster} is being watched")
        return mode, (await last_checkpoint(kafka, order.cluster)).items()


if __name__ == "__main__":
    main()
