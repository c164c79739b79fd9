"""Runs a replay, over Kafka or within this process."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from streams.data_folder import find_holder
from streams.messages.events import Event
from streams.messages.frames import UsageSnapshot
from streams.messages.records import DeadLetter
from streams.pipeline.backends import Backends
from streams.pipeline.driver import check_policy
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.replay.embedded import EmbeddedReplay, LiveClusterError
from streams.replay.frames import ReplayMode, Step
from streams.warehouse.queries.clusters import live_clusters
from streams.warehouse.queries.past_usage import usage_snapshot


def replay(
    steps: Iterable[Step],
    backends: Backends,
    mode: ReplayMode,
    on_event: Callable[[Event], None] | None,
    on_dead_letter: Callable[[DeadLetter], None],
) -> None:
    """Send the steps through the engine, and return once everything is stored."""
    if mode == "shadow":
        check_policy(backends.settings)
    relax_garbage_collection()
    held_elsewhere = False
    if not backends.clickhouse and find_holder(backends.data_folder):
        with backends.open_warehouse(write=False) as reader:
            held_elsewhere = reader.folder is None
            if backends.cluster in live_clusters(reader):
                raise LiveClusterError(backends.cluster)
    with backends.open_warehouse(write=not held_elsewhere) as warehouse:
        if held_elsewhere:
            backends.store_billing(warehouse, backends.settings.billing)
        if mode == "shadow":
            steps = _with_past_use(
                steps, usage_snapshot(warehouse, backends.cluster, backends.settings.scheduling)
            )
        if backends.kafka:
            from streams.replay.kafka import KafkaReplay

            over_kafka = KafkaReplay(
                backends.kafka,
                backends.cluster,
                backends.settings,
                warehouse,
                not held_elsewhere,
                mode,
                on_event,
                on_dead_letter,
            )
            asyncio.run(over_kafka.play(steps))
        else:
            with EmbeddedReplay(
                backends.cluster,
                backends.settings,
                warehouse,
                mode,
                backends.data_folder,
                on_event,
                on_dead_letter,
            ) as embedded:
                embedded.play(steps)


def _with_past_use(steps: Iterable[Step], snapshot: UsageSnapshot | None) -> Iterator[Step]:
    """Add the cluster's past use to the first step, so that fair share and budgets continue from it."""
    for step in steps:
        yield (
            step._replace(events=[snapshot, *step.events])
            if snapshot and snapshot.until <= step.time
            else step
        )
        snapshot = None
