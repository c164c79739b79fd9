"""Checks what `run` would need with the same options, and changes nothing."""

import asyncio
import platform
import time
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version
from typing import Literal, get_args

from streams.connector import KubeClient
from streams.connector.client.permissions import denied, lease_permissions, needed_permissions, served_kinds
from streams.connector.leader_election import lease_name
from streams.connector.watch.reflectors import ESSENTIAL_KINDS
from streams.errors import SlotstreamError
from streams.gpu_metrics import Prometheus, read_gpu_metrics
from streams.kube.kinds import KINDS
from streams.messages.base import Message, Mode
from streams.pipeline.backends import Backends
from streams.pipeline.retry import Retrier
from streams.runtime.process import ClusterOptions, Role
from streams.timestamps import MINUTE, SECOND, format_time
from streams.warehouse import Warehouse
from streams.warehouse.backends.embedded import has_history
from streams.warehouse.queries.clusters import query_clusters

Verdict = Literal["ok", "note", "warning", "failed"]

_STALE_AFTER = 5 * MINUTE
_LIBRARIES = ("faust-streaming", "aiokafka", "clickhouse-connect", "kubernetes")
_SHOWN_FOR_OTHER_MODES = 3


class Finding(Message):
    check: str
    result: Verdict
    detail: str


async def examine(source: ClusterOptions, to: Backends, role: Role) -> list[Finding]:
    versions = [f"slotstream {version('slotstream')}", f"Python {platform.python_version()}"]
    versions += [f"{library} {version(library)}" for library in _LIBRARIES]
    checks = {}
    if role in ("all", "connector"):
        checks["Kubernetes"] = _kubernetes(source, to)
    if to.kafka:
        checks["Kafka"] = _kafka(to.kafka, to)
    if role in ("all", "sink"):
        checks["History"] = _in_thread(_history(to))
        checks["Prometheus"] = _in_thread(_prometheus(to))
    found = await asyncio.gather(*(_collect(name, check) for name, check in checks.items()))
    return [Finding("Versions", "ok", ", ".join(versions)), *(finding for some in found for finding in some)]


async def _collect(name: str, check: AsyncIterator[Finding]) -> list[Finding]:
    findings = []
    try:
        async for finding in check:
            findings.append(finding)
    except SlotstreamError as error:
        findings.append(Finding(name, "failed", str(error)))
    return findings


async def _in_thread(check: Iterator[Finding]) -> AsyncIterator[Finding]:
    while finding := await asyncio.to_thread(next, check, None):
        yield finding


async def _kubernetes(source: ClusterOptions, to: Backends) -> AsyncIterator[Finding]:
    async with KubeClient(source.kubeconfig, source.context) as client:
        server = await client.request("GET", "/version", timeout=10)
        yield Finding("Kubernetes", "ok", f"{server['gitVersion']} at {client.server}")
        served = await served_kinds(client)
        optional = [
            f"{KINDS[name].kind} ({api.api_version})" for name, api in served.items() if KINDS[name].optional
        ]
        yield Finding("Optional kinds", "ok", ", ".join(optional) or "none")

        settings = to.settings.kubernetes
        name = lease_name(to.cluster, settings)
        vital = {*(KINDS[name].plural for name in ESSENTIAL_KINDS), "leases"}
        modes: tuple[Mode, ...] = get_args(Mode)
        for mode in modes:
            lease = lease_permissions(settings.lease_namespace, name, mode)
            needs = [*needed_permissions(mode, served), *(lease if to.kafka or mode == "bind" else ())]
            missing = await denied(client, needs)
            if not missing:
                yield Finding(f"Mode {mode}", "ok", f"has all {len(needs)} permissions")
                continue
            # Observe mode does without the other kinds, and its reports lack what they would have told.
            fatal = mode != "observe" or any(each.resource in vital for each in missing)
            verdict: Verdict = "note" if mode != source.mode else "failed" if fatal else "warning"
            shown = missing[:_SHOWN_FOR_OTHER_MODES] if verdict == "note" else missing
            more = f" and {len(missing) - len(shown)} more" if shown != missing else ""
            yield Finding(f"Mode {mode}", verdict, f"may not {', '.join(map(str, shown))}{more}")


async def _kafka(hosts: str, to: Backends) -> AsyncIterator[Finding]:
    from streams.kafka.inspection import Inspector

    kafka = Inspector(hosts, to.settings, Retrier(0))
    brokers, partitions = await kafka.inspect()
    yield Finding("Kafka", "ok", f"{kafka.name}; brokers: {brokers}")
    topics = kafka.topics
    alike = {partitions[topic] for topic in (topics.frames, *topics.changelogs) if topic in partitions}
    if len(alike) > 1:
        rule = f"{', '.join(topics.changelogs)} need as many partitions as {topics.frames}"
        yield Finding("Topics", "failed", rule)
    elif missing := [topic for topic in topics.configs() if topic not in partitions]:
        yield Finding("Topics", "note", f"`run` will create {', '.join(missing)}")
    else:
        yield Finding("Topics", "ok", f"all {len(partitions)} exist")


def _history(to: Backends) -> Iterator[Finding]:
    if not to.clickhouse and not has_history(to.data_folder):
        yield Finding("History", "note", f"none yet in {to.data_folder}: `run` will create it")
        return
    with to.open_warehouse(write=False) as warehouse:
        [server] = warehouse.query("SELECT version() AS version")
        place = "on the server" if to.clickhouse else f"in {to.data_folder}"
        yield Finding("History", "ok", f"ClickHouse {server['version']} {place}")
        yield from _clusters(warehouse)


def _clusters(warehouse: Warehouse) -> Iterator[Finding]:
    for row in query_clusters(warehouse):
        stale = row["live"] and time.time() * SECOND - row["mark_ms"] > _STALE_AFTER
        detail = f"{'watched' if row['live'] else 'replayed'} up to {format_time(row['mark_ms'])}"
        remedy = ": is `slotstream run` still running?" if stale else ""
        yield Finding(f"Cluster {row['cluster']}", "warning" if stale else "ok", detail + remedy)
    [letters] = warehouse.query(
        "SELECT count() AS count FROM dead_letters WHERE stored_at > now() - INTERVAL 1 DAY"
    )
    if letters["count"]:
        yield Finding(
            "Dead letters", "warning", f"{letters['count']} in the last day: see the view dead_letters"
        )


def _prometheus(to: Backends) -> Iterator[Finding]:
    if prometheus := Prometheus.configured(to.settings.prometheus):
        cards = sum(map(len, read_gpu_metrics(prometheus, to.cluster).values()))
        detail = (
            f"has readings of {cards} GPUs" if cards else "answers, but has no GPU metrics for this cluster"
        )
        yield Finding("Prometheus", "ok" if cards else "warning", detail)
