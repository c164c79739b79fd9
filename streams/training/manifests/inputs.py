"""What a job's main container is given: variables, volume claims and Secrets."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from streams.kube.quantity import parse_quantity
from streams.settings.section import Section
from streams.training.manifests.frameworks import Manifest
from streams.training.manifests.rules import check_object_name, require

_VOLUME = re.compile(r"([^:]*):(/[^:]*)(?::(ro|rw))?")
_SECRET = re.compile(
    r"(?P<variable>[^=:]+)=(?P<of>[^=:]+):(?P<key>[\w.-]+)|(?P<name>[^=:]+)(?::(?P<path>/[^:]*))?"
)


class KeyReference(Section, frozen=True, omit_defaults=True):
    name: str
    key: str
    optional: bool = False


class FieldReference(Section, frozen=True):
    field_path: str


class ValueSource(Section, frozen=True, omit_defaults=True):
    """A variable's `valueFrom`."""

    secret_key_ref: KeyReference | None = None
    config_map_key_ref: KeyReference | None = None
    field_ref: FieldReference | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, msgspec.structs.astuple(self))) != 1:
            raise ValueError("give one of secretKeyRef, configMapKeyRef and fieldRef")


class Mount(NamedTuple):
    volume: Manifest
    """An entry of the pod's `volumes`."""
    mount: Manifest
    """An entry of the container's `volumeMounts`."""


class Secrets(NamedTuple):
    variables: dict[str, ValueSource]
    whole: list[str]
    """Those of which every key becomes a variable."""
    mounts: list[Mount]


def variable(name: str, value: str | ValueSource) -> Manifest:
    """Return an entry of a container's `env`."""
    if isinstance(value, str):
        return {"name": name, "value": value}
    return {"name": name, "valueFrom": msgspec.to_builtins(value)}


def plain_variables(env: Any) -> Any:
    """Bring Kubernetes' ways to write variables into the short spec's. Anything else is left for its check."""
    if isinstance(env, list) and all(isinstance(each, dict) and "name" in each for each in env):
        env = {str(each["name"]): {key: each[key] for key in each if key != "name"} or "" for each in env}
    if not isinstance(env, dict):
        return env
    wrappers = (["value"], ["valueFrom"])
    return {
        name: next(iter(value.values())) if isinstance(value, dict) and list(value) in wrappers else value
        for name, value in env.items()
    }


def read_volumes(volumes: Iterable[str], shared_memory: str | None) -> Iterator[Mount]:
    names: dict[str, str] = {}
    for written in volumes:
        parts = _VOLUME.fullmatch(written)
        require(
            parts,
            f"the volume {written[:80]!r} must be CLAIM:/PATH or CLAIM:/PATH:ro, such as datasets:/data",
        )
        assert parts
        claim, path, access = parts.groups()
        check_object_name("volume claim", claim)
        # A pod that names one claim in two volumes never starts.
        name = names.setdefault(claim, f"claim-{len(names)}")
        yield _mount(name, path, {"persistentVolumeClaim": {"claimName": claim}}, read_only=access == "ro")
    if shared_memory:
        require(parse_quantity(shared_memory) > 0, "sharedMemory must be a size such as 16Gi")
        yield _mount(
            "shared-memory", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": shared_memory}}
        )


def read_secrets(secrets: Iterable[str]) -> Secrets:
    found = Secrets({}, [], [])
    for written in secrets:
        parts = _SECRET.fullmatch(written)
        # What was written is not repeated, since it may be the secret's value.
        require(parts, "a secret must name a Secret, as SECRET, SECRET:/PATH or VARIABLE=SECRET:KEY")
        assert parts
        name = parts["name"] or parts["of"]
        check_object_name("Secret", name)
        if parts["variable"]:
            found.variables[parts["variable"]] = ValueSource(KeyReference(name, parts["key"]))
        elif parts["path"]:
            source = {"secret": {"secretName": name}}
            found.mounts.append(_mount(f"secret-{len(found.mounts)}", parts["path"], source, read_only=True))
        else:
            found.whole.append(name)
    return found


def named_objects(pod: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each claim and Secret without which a pod of this spec cannot start."""
    references = [
        (kind, volume.get(field), key)
        for volume in pod.get("volumes", ())
        for kind, field, key in (
            ("PersistentVolumeClaim", "persistentVolumeClaim", "claimName"),
            ("Secret", "secret", "secretName"),
        )
    ]
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        whole = (each.get("secretRef") for each in container.get("envFrom", ()))
        keys = (each.get("valueFrom", {}).get("secretKeyRef") for each in container.get("env", ()))
        references += (("Secret", each, "name") for each in (*whole, *keys))
    for kind, reference, key in references:
        if reference and reference.get(key) and not reference.get("optional"):
            yield kind, reference[key]


def _mount(name: str, path: str, source: Manifest, *, read_only: bool = False) -> Mount:
    access = {"readOnly": True} if read_only else {}
    return Mount({"name": name, **source}, {"name": name, "mountPath": path, **access})
