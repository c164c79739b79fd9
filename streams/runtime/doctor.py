"""Checks what `run` would need with the same options, and changes nothing."""

import asyncio
import platform
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Literal, get_args

from streams.connector import KubeClient
from streams.connector.client.clock import local_time
from streams.connector.client.discovery import listing_failure
from streams.connector.client.permissions import (
    denied,
    is_dispensable,
    lease_permissions,
    needed_permissions,
    served_kinds,
)
from streams.connector.execute.volcano_queues import VOLCANO_QUEUE, missing_queues
from streams.connector.leader_election import lease_name
from streams.connector.watch.reflectors import ESSENTIAL_KINDS
from streams.data_folder import has_history
from streams.errors import SlotstreamError
from streams.gpu_metrics import Prometheus, read_gpu_metrics
from streams.kube.kinds import KINDS
from streams.messages.base import Message, Mode
from streams.pipeline.backends import Backends
from streams.pipeline.retry import Retrier
from streams.runtime.config_check.facts import Facts, read_cluster, read_history
from streams.runtime.config_check.rules import check_settings
from streams.runtime.dra_check import check_devices
from streams.runtime.process import ClusterOptions, Role
from streams.runtime.submitter_check import check_submitters
from streams.timestamps import MINUTE, SECOND, format_time
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.queries.clusters import query_clusters
from streams.warehouse.queries.node_warnings import node_warnings

Verdict = Literal["ok", "note", "warning", "failed"]

_STALE_AFTER = 5 * MINUTE
_CLOCK_TOLERANCE = 2 * SECOND
_LIBRARIES = ("faust-streaming", "aiokafka", "clickhouse-connect", "kubernetes")
_SHOWN_FOR_OTHER_MODES = 3


class Finding(Message):
    check: str
    result: Verdict
    detail: str


async def examine(options: ClusterOptions, backends: Backends, role: Role) -> list[Finding]:
    versions = [f"slotstream {version('slotstream')}", f"Python {platform.python_version()}"]
    versions += [f"{library} {version(library)}" for library in _LIBRARIES]
    checks = {}
    if role in ("all", "connector"):
        checks["Kubernetes"] = _kubernetes(options, backends)
    if backends.kafka:
        checks["Kafka"] = _kafka(backends.kafka, backends)
    if role in ("all", "sink"):
        checks["History"] = _in_thread(_history(backends))
        checks["Prometheus"] = _in_thread(_prometheus(backends))
    found = await asyncio.gather(*(_collect(name, check) for name, check in checks.items()))
    found.append(await _collect("Configuration", _configuration(options, backends, role)))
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


async def _kubernetes(options: ClusterOptions, backends: Backends) -> AsyncIterator[Finding]:
    async with KubeClient(options.kubeconfig, options.context) as client:
        server = await client.request("GET", "/version", timeout=10)
        yield Finding("Kubernetes", "ok", f"{server['gitVersion']} at {client.server}")
        yield _clock(client.clock.now() - local_time())
        for finding in await _unavailable_kinds(client, options.mode):
            yield finding
        served = await served_kinds(client)
        optional = [
            f"{KINDS[name].kind} ({api.api_version})" for name, api in served.items() if KINDS[name].optional
        ]
        yield Finding("Optional kinds", "ok", ", ".join(optional) or "none")

        settings = backends.settings.kubernetes
        name = lease_name(backends.cluster, settings)
        vital = {*(KINDS[name].plural for name in ESSENTIAL_KINDS), "leases"}
        modes: tuple[Mode, ...] = get_args(Mode)
        for mode in modes:
            lease = lease_permissions(settings.lease_namespace, name, mode)
            needs = [*needed_permissions(mode, served), *(lease if backends.kafka or mode == "bind" else ())]
            missing = await denied(client, needs)
            if not missing:
                yield Finding(f"Mode {mode}", "ok", f"has all {len(needs)} permissions")
                continue
            # Observe mode needs only the essential kinds. Without the others its reports hold less detail.
            fatal = any(
                each.resource in vital or not (mode == "observe" or is_dispensable(each)) for each in missing
            )
            verdict: Verdict = "note" if mode != options.mode else "failed" if fatal else "warning"
            shown = missing[:_SHOWN_FOR_OTHER_MODES] if verdict == "note" else missing
            more = f" and {len(missing) - len(shown)} more" if shown != missing else ""
            yield Finding(f"Mode {mode}", verdict, f"may not {', '.join(map(str, shown))}{more}")
        yield Finding("Submitters", *await check_submitters(client, backends.settings))
        if devices := await check_devices(client, served, options.mode):
            yield Finding("DRA", *devices)
        if options.mode == "bind" and VOLCANO_QUEUE in served and (absent := await missing_queues(client)):
            effect = "Volcano's controller makes no pods until `run`, or you, create them"
            yield Finding("Volcano", "warning", f"the Queues {' and '.join(absent)} are missing: {effect}")


async def _unavailable_kinds(client: KubeClient, mode: Mode) -> list[Finding]:
    kinds = [kind for kind in KINDS.values() if mode != "observe" or not kind.scheduling_only]
    causes = await asyncio.gather(*(listing_failure(client, kind) for kind in kinds))
    return [
        Finding(f"Kind {kind.resource}", "failed", f"cannot be read, so the jobs that need it wait: {cause}")
        for kind, cause in zip(kinds, causes, strict=True)
        if cause
    ]


def _clock(behind: int) -> Finding:
    if abs(behind) <= _CLOCK_TOLERANCE:
        return Finding("Clock", "ok", "agrees with the API server's")
    difference = f"{abs(behind) / SECOND:.0f} s {'behind' if behind > 0 else 'ahead of'} the API server"
    effect = "bills follow the server's clock, but ranges such as `today` follow this one; check NTP on both"
    return Finding("Clock", "warning", f"this machine is {difference}: {effect}")


async def _configuration(options: ClusterOptions, backends: Backends, role: Role) -> AsyncIterator[Finding]:
    """Check the settings against the cluster or, failing that, its history. Other checks say why one is missing."""
    facts = None
    if role in ("all", "connector"):
        with suppress(SlotstreamError):
            async with KubeClient(options.kubeconfig, options.context) as client:
                facts = await read_cluster(client, backends.cluster, backends.settings)
    if facts is None and role in ("all", "sink"):
        with suppress(SlotstreamError):
            facts = await asyncio.to_thread(_stored_facts, backends)
    if facts:
        problems = check_settings(backends.settings, facts)
        if all(each.result != "failed" for each in problems):
            yield Finding("Configuration", "ok", f"agrees with {facts.source}")
        for each in problems:
            yield Finding("Configuration", each.result, f"{each.setting}: {each.detail}")


def _unchanged_history(backends: Backends) -> Warehouse:
    """It may be checked before an upgrade, and the old release must then still start on it."""
    return open_warehouse(backends.data_folder, backends.clickhouse, backends.settings, upgrade=False)


def _stored_facts(backends: Backends) -> Facts:
    with _unchanged_history(backends) as warehouse:
        return read_history(warehouse, backends.cluster, backends.settings)


async def _kafka(hosts: str, backends: Backends) -> AsyncIterator[Finding]:
    from streams.kafka.client import KafkaClient

    kafka = KafkaClient(hosts, backends.settings, Retrier(0))
    layout, problems, wrong_policies = await kafka.describe()
    yield Finding("Kafka", "ok", f"{kafka.name}; brokers: {len(layout.live_brokers)}")
    partitions = layout.partitions
    if problems:
        yield Finding("Topics", "failed", "; ".join(problems))
    elif wrong_policies:
        yield Finding(
            "Topics", "warning", f"{'; '.join(map(str, wrong_policies))}; `run` will try to set that"
        )
    elif missing := [topic for topic in kafka.topics.configs() if topic not in partitions]:
        yield Finding("Topics", "note", f"`run` will create {', '.join(missing)}")
    else:
        yield Finding("Topics", "ok", f"all {len(partitions)} exist")


def _history(backends: Backends) -> Iterator[Finding]:
    if not backends.clickhouse and not has_history(backends.data_folder):
        yield Finding("History", "note", f"none yet in {backends.data_folder}: `run` will create it")
        return
    with _unchanged_history(backends) as warehouse:
        [server] = warehouse.query("SELECT version() AS version")
        place = "on the server" if backends.clickhouse else f"in {backends.data_folder}"
        yield Finding("History", "ok", f"ClickHouse {server['version']} {place}")
        yield from _clusters(warehouse)


def _clusters(warehouse: Warehouse) -> Iterator[Finding]:
    for row in query_clusters(warehouse):
        stale = row["live"] and time.time() * SECOND - row["mark_ms"] > _STALE_AFTER
        detail = f"{'watched' if row['live'] else 'replayed'} up to {format_time(row['mark_ms'])}"
        remedy = ": is `slotstream run` still running?" if stale else ""
        yield Finding(f"Cluster {row['cluster']}", "warning" if stale else "ok", detail + remedy)
    if warnings := node_warnings(warehouse):
        more = f"; `top node` shows {len(warnings) - 1} more" if warnings[1:] else ""
        yield Finding("GPU nodes", "warning", f"{warnings[0]}{more}")
    [dead_letters] = warehouse.query(
        "SELECT count() AS count FROM dead_letters WHERE stored_at > now() - INTERVAL 1 DAY"
    )
    if dead_letters["count"]:
        yield Finding(
            "Dead letters", "warning", f"{dead_letters['count']} in the last day: see the view dead_letters"
        )


def _prometheus(backends: Backends) -> Iterator[Finding]:
    if prometheus := Prometheus.configured(backends.settings.prometheus):
        cards = sum(map(len, read_gpu_metrics(prometheus, backends.cluster).values()))
        detail = (
            f"has readings of {cards} GPUs" if cards else "answers, but has no GPU metrics for this cluster"
        )
        yield Finding("Prometheus", "ok" if cards else "warning", detail)
