"""Log links for a job's replicas. A link that cannot be completed is withheld, with the cause."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec

from streams.kube.kubeflow import MAX_LOGS_ANNOTATION
from streams.messages.base import Message
from streams.messages.training import TrainingSummary
from streams.settings.training import LINK_VARIABLE, LinkSettings, LinkTemplate
from streams.timestamps import SECOND, format_time, parse_time
from streams.training.logs.providers import built_in_links, escape
from streams.training.manifests.frameworks import MpiVersion, framework_of
from streams.training.manifests.rules import check_role
from streams.training.manifests.spec import JobLogs
from streams.training.replicas import Replica, expected_replicas, in_display_order

MAX_LINKED_REPLICAS = 5000
_URL_PUNCTUATION = "%:/?#[]@!$&'()*+,;="
_FORWARDED_DASHBOARD = LinkSettings(dashboard_url="https://localhost:8443")


class TaskLog(Message):
    name: str
    uri: str
    pod: str
    role: str


class LogLinks(Message):
    links: list[TaskLog] = []
    withheld: list[str] = []
    """Why some links are missing, in sentences."""


def get_logs(
    task_type: str,
    metadata: Mapping[str, Any],
    has_master: bool,
    workers_count: int,
    ps_replicas_count: int,
    chief_replicas_count: int,
    evaluator_replicas_count: int,
    primary_container: str = "",
    context: Mapping[str, str] | None = None,
    templates: Sequence[LinkTemplate] = (),
    *,
    settings: LinkSettings | None = None,
    mpi_version: MpiVersion = "v1",
) -> list[TaskLog]:
    """Build log links from replica counts, ordered by pod and then provider. `metadata` is the job manifest's."""
    framework = framework_of(task_type, mpi_version)
    counts = {
        "Master": int(has_master),
        "Launcher": 1,
        "Worker": workers_count,
        "PS": ps_replicas_count,
        "Chief": chief_replicas_count,
        "Evaluator": evaluator_replicas_count,
    }
    for role in framework.roles:
        check_role(framework, role, counts[role])
    created = metadata.get("creationTimestamp")
    replicas = expected_replicas(
        metadata["name"],
        metadata.get("namespace") or "default",
        [(role, counts[role], primary_container or framework.container) for role in framework.roles],
        parse_time(created) if created else None,
        launcher_is_job=framework.version == "v2beta1",
    )
    own = JobLogs(tuple(templates), dict(context or {}))
    return replica_links(list(replicas), own, settings or _FORWARDED_DASHBOARD).links


def job_links(
    name: str,
    namespace: str,
    summary: TrainingSummary | None,
    seen: Iterable[Replica],
    settings: LinkSettings,
) -> LogLinks:
    """Links for the pods seen, or for those expected if the job has not started."""
    replicas = in_display_order(seen)
    if summary is None:
        summary_logs, roles = "", []
    else:
        summary_logs, roles = summary.logs, [(r.role, r.replicas, r.container) for r in summary.roles]
    if not replicas and summary and summary.kind in ("PyTorchJob", "TFJob", "MPIJob"):
        start = parse_time(summary.created) if summary.created else None
        expected = expected_replicas(name, namespace, roles, start, summary.launcher_is_job)
        replicas = list(islice(expected, MAX_LINKED_REPLICAS + 1))

    notes = []
    if len(replicas) > MAX_LINKED_REPLICAS:
        notes.append(f"only the first {MAX_LINKED_REPLICAS:,} replicas have links")
    own = JobLogs()
    if len(summary_logs) > MAX_LOGS_ANNOTATION:
        notes.append(f"the job's own links are ignored: they exceed {MAX_LOGS_ANNOTATION // 1024} KiB")
    elif summary_logs:
        try:
            own = msgspec.json.decode(summary_logs, type=JobLogs)
        except msgspec.DecodeError as error:
            notes.append(f"the job's own links are ignored: {error}")
    found = replica_links(replicas[:MAX_LINKED_REPLICAS], own, settings)
    if replicas and not (found.links or own.templates) and settings == LinkSettings():
        notes.append(
            "no log service is set under `training.links`; `job logs --tail 100` prints live pods' lines"
        )
    return LogLinks(found.links, notes + found.withheld)


def replica_links(replicas: Sequence[Replica], own: JobLogs, settings: LinkSettings) -> LogLinks:
    """Build each replica's links from the job's own templates, the built-in providers and the configured templates."""
    now = int(time.time()) * SECOND
    context = {name.lower(): value for name, value in own.context.items()}
    links: list[TaskLog] = []
    withheld: dict[str, None] = {}
    names: Counter[str] = Counter()
    for replica in replicas:
        values = context | _variables(replica, now)
        for title, uri in (
            *_from_templates(own.templates, replica, values, withheld),
            *built_in_links(replica, settings),
            *_from_templates(settings.templates, replica, values, withheld),
        ):
            name = f"{title} ({replica.short_name})"
            names[name] += 1
            distinct = name if names[name] == 1 else f"{name} #{names[name]}"
            links.append(TaskLog(distinct, uri, replica.pod, replica.role))
    return LogLinks(links, list(withheld))


def _from_templates(
    templates: Iterable[LinkTemplate], replica: Replica, values: Mapping[str, str], withheld: dict[str, None]
) -> Iterable[tuple[str, str]]:
    for template in templates:
        if template.hide_once_finished and replica.end is not None:
            continue
        for uri in template.template_uris:
            used = LINK_VARIABLE.findall(template.display_name) + LINK_VARIABLE.findall(uri)
            if missing := sorted({name for name in used if not values.get(name.lower())}):
                title = LINK_VARIABLE.sub(r"\1", template.display_name)
                withheld[f"{title}: withheld where {', '.join(missing)} is not known"] = None
                continue
            filled = LINK_VARIABLE.sub(lambda match: escape(values[match[1].lower()]), uri)
            title = LINK_VARIABLE.sub(lambda match: values[match[1].lower()], template.display_name)
            yield title, quote(filled, safe=_URL_PUNCTUATION)


def _variables(replica: Replica, now: int) -> dict[str, str]:
    pod = replica.pod if replica.exact_name else ""
    values = {
        "podName": pod,
        "hostname": pod,
        "podUID": replica.uid,
        "namespace": replica.namespace,
        "containerName": replica.container,
        "containerID": replica.container_id.rpartition("://")[2],
        "nodeName": replica.node,
        "logName": replica.short_name,
        "jobName": replica.job,
        "role": replica.role.lower(),
    }
    # Whole seconds, rounded outwards so that no line falls outside.
    start = None if replica.start is None else replica.start // SECOND
    finish = -(-(now if replica.end is None else replica.end) // SECOND)
    for moment, seconds in (("Start", start), ("Finish", finish)):
        values[f"podUnix{moment}Time"] = "" if seconds is None else str(seconds)
        values[f"podRFC3339{moment}Time"] = "" if seconds is None else format_time(seconds * SECOND)
    return {name.lower(): value for name, value in values.items()}
