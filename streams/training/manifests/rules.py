"""Refuses jobs that the operators would reject, or accept and never run. Their CRDs check little of this."""

import json
import re
from collections.abc import Mapping

import msgspec

from streams.errors import InvalidInputError
from streams.kube.kubeflow import MAX_LOGS_ANNOTATION
from streams.kube.quantity import parse_quantity
from streams.kubetypes.pod import PodSpec
from streams.settings.training import TASK_VARIABLES
from streams.training.manifests.frameworks import MPI_V1, MPI_V2, PYTORCH, Framework, Manifest
from streams.training.manifests.spec import KFSpec
from streams.training.replicas import replica_name
from streams.validation import convert

MAX_REPLICAS = 100_000
_MAX_LABEL = 63
_MAX_INT32 = 2**31 - 1
_DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_SUBDOMAIN = re.compile(rf"(?=.{{1,253}}\Z){_DNS_LABEL.pattern}(?:\.{_DNS_LABEL.pattern})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_RULE = "up to 63 lower-case letters, digits and '-', with no '-' at either end"
_LABEL_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_SINGLE_ROLES = ("Master", "Chief", "Launcher")


def require(condition: object, rule: str) -> None:
    """Raise InvalidInputError with the text of the rule unless the condition holds."""
    if not condition:
        raise InvalidInputError(rule)


def check_text(document: object) -> None:
    """Refuse lone surrogates, which cannot be sent.

    They come from escapes and from arguments that are not UTF-8.
    """
    try:
        json.dumps(document, ensure_ascii=False, skipkeys=True, default=str).encode()
    except UnicodeEncodeError as error:
        near = ascii(error.object[max(0, error.start - 20) : error.end])
        raise InvalidInputError(f"the text {near} is not valid Unicode: write it in plain UTF-8") from None


def check_namespace(namespace: str) -> None:
    require(_DNS_LABEL.fullmatch(namespace), f"the namespace {namespace[:80]!r} must be {_DNS_RULE}")


def check_object_name(what: str, name: str) -> None:
    rule = "lower-case letters, digits, '-' and '.', with a letter or digit at each end"
    require(_SUBDOMAIN.fullmatch(name), f"the {what} {name[:80]!r} must be {rule}")


def check_name(name: str, counts: Mapping[str, int]) -> None:
    """Check that the job's name is valid as part of each pod's host name and service name."""
    require(
        _DNS_LABEL.fullmatch(name) and name[0].isalpha(),
        f"the job name {name[:80]!r} must be a DNS-1035 label: {_DNS_RULE}, starting with a letter",
    )
    longest = max((replica_name(name, role, count - 1) for role, count in counts.items()), key=len)
    require(
        len(longest) <= _MAX_LABEL,
        f"the pod name {longest!r} would be longer than {_MAX_LABEL} characters: "
        f"shorten the job name to {_MAX_LABEL - len(longest) + len(name)}",
    )


def check_metadata(labels: Mapping[str, str], annotations: Mapping[str, str]) -> None:
    for key in (*labels, *annotations):
        prefix, slash, name = key.rpartition("/")
        require(
            _LABEL_VALUE.fullmatch(name) and (not slash or _SUBDOMAIN.fullmatch(prefix)),
            f"the key {key[:80]!r} must be {_LABEL_RULE}, after an optional prefix such as example.com/",
        )
    for key, value in labels.items():
        require(not value or _LABEL_VALUE.fullmatch(value), f"the value of label {key} must be {_LABEL_RULE}")


def check_role(framework: Framework, role: str, count: int) -> None:
    known = ", ".join(framework.roles)
    require(role in framework.roles, f"{framework.kind} has no role {role[:40]!r}: its roles are {known}")
    require(0 <= count <= MAX_REPLICAS, f"{role} needs 0 to {MAX_REPLICAS:,} replicas, not {count}")
    require(role not in _SINGLE_ROLES or count <= 1, f"{framework.kind} allows one {role}, not {count}")


def check_counts(framework: Framework, counts: Mapping[str, int], spec: KFSpec) -> None:
    """Check the combination of roles. `counts` has only the roles with replicas."""
    require(counts, "the job has no replicas: give it at least one worker")
    require(not {"Chief", "Master"} <= set(counts), "TFJob allows a Chief or a Master, not both")
    if "Launcher" in framework.roles:
        require("Launcher" in counts, "MPIJob needs exactly one Launcher")
    else:
        require(
            set(counts) - {"PS", "Evaluator"},
            "TFJob needs a Worker, Chief or Master: the other roles never finish",
        )
    if framework is PYTORCH and "elasticPolicy" in spec.options:
        workers = counts.get("Worker", 0)
        require(workers, "an elastic PyTorchJob needs at least one Worker")
        least, most = elastic_range(spec, workers)
        require(
            1 <= least <= workers <= most,
            f"elastic jobs need 1 <= minReplicas <= workers <= maxReplicas, not {least}, {workers}, {most}",
        )


class _ElasticRange(msgspec.Struct, rename="camel"):
    min_replicas: int | None = None
    max_replicas: int | None = None


def elastic_range(spec: KFSpec, workers: int) -> tuple[int, int]:
    """The least and most workers of an elastic job. As in the operator, one bound alone stands for both."""
    policy = convert(spec.options["elasticPolicy"], _ElasticRange, ("elasticPolicy",))
    bounds = [bound for bound in (policy.min_replicas, policy.max_replicas) if bound is not None] or [workers]
    return bounds[0], bounds[-1]


def check_policy(framework: Framework, spec: KFSpec) -> None:
    for field, value, least in (
        ("backoffLimit", spec.backoff_limit, 0),
        ("activeDeadlineSeconds", spec.active_deadline_seconds, 1),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished, 0),
    ):
        require(value is None or least <= value <= _MAX_INT32, f"{field} must be {least} to {_MAX_INT32}")
    require(spec.clean_pod_policy in ("None", "Running", "All"), "cleanPodPolicy is None, Running or All")
    for what, name in (
        ("queue", spec.queue),
        ("priority class", spec.priority_class),
        ("scheduler name", spec.scheduler_name),
    ):
        if name:
            check_object_name(what, name)
    for option in spec.options:
        require(
            option in (*framework.own_fields, "runPolicy"),
            f"{framework.kind} {framework.version} has no option {option[:40]!r}: "
            f"it has {', '.join(framework.own_fields)} and runPolicy",
        )
    task_variables = {name.lower() for name in TASK_VARIABLES}
    for name in spec.logs.context:
        require(
            name.lower() in task_variables or name.startswith("taskConfig."),
            f"logs.context: {name[:40]!r} is not a task variable such as taskID or taskConfig.<key>",
        )
    require(
        len(msgspec.json.encode(spec.logs)) <= MAX_LOGS_ANNOTATION,
        f"logs may take {MAX_LOGS_ANNOTATION // 1024} KiB at most",
    )


def check_replicas(framework: Framework, role: str, replicas: Manifest, spec: KFSpec) -> None:
    policy = replicas.get("restartPolicy", "Never")
    require(
        policy in framework.restart_policies,
        f"{role}: the restartPolicy of {framework.kind} {framework.version} "
        f"is one of {', '.join(framework.restart_policies)}",
    )
    pod = replicas["template"]["spec"]
    require(pod.get("containers"), f"{role} needs a container: give an image or a template")
    containers = [*pod["containers"], *pod.get("initContainers", ())]
    names = [container.get("name", "") for container in containers]
    for name, container in zip(names, containers, strict=True):
        require(_DNS_LABEL.fullmatch(name), f"{role}: the container name {name[:80]!r} must be {_DNS_RULE}")
        require(names.count(name) == 1, f"{role}: the container name {name!r} repeats")
        image = container.get("image")
        require(
            isinstance(image, str) and image.split() == [image],
            f"{role}: the container {name!r} needs an image, without spaces",
        )
    main = spec.options.get("mainContainer") if framework in (MPI_V1, MPI_V2) else framework.container
    require(
        not main or main in names[: len(pod["containers"])],
        f"{role}: the operator of {framework.kind} needs a container named {main!r}",
    )
    _check_resources(role, msgspec.convert(pod, PodSpec))


def _check_resources(role: str, pod: PodSpec) -> None:
    """Refuse resources that the API server would reject in a pod, which would leave the job waiting for ever."""
    for container in (*pod.containers, *pod.init_containers):
        if container.resources is None:
            continue
        requests, limits = container.resources.requests, container.resources.limits
        for resource in {**requests, **limits}:
            where = f"{role}: {resource} of container {container.name!r}"
            try:
                request = parse_quantity(requests.get(resource, limits.get(resource, 0)))
                limit = parse_quantity(limits[resource]) if resource in limits else None
            except InvalidInputError as error:
                raise InvalidInputError(f"{where}: {error}") from None
            require(request >= 0, f"{where} is negative")
            require(limit is None or request <= limit, f"{where} has a request above its limit")
            if "/" in resource and "kubernetes.io/" not in resource:
                require(request == limit, f"{where} needs a limit, and any request must equal it")
                require(request.denominator == 1, f"{where} must be a whole number")
