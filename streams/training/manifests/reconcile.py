"""Brings a live job to the desired one, touching only the fields that slotstream set.

A generated job records the names of its fields in an annotation. That is how a field which has left the
spec is told from one that a server default, a webhook or a colleague added.
"""

from copy import deepcopy
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.quantity import parse_quantity
from streams.training.manifests.frameworks import MPI_V2, PYTORCH, TENSORFLOW, Framework, Manifest

OWNED_FIELDS = "apply.slotstream/owned-fields"

_Shape = dict[str, Any]
"""Field names, or the identities of list items, each with the shape below it."""

# Lists in which others may have items of their own, and what tells the items apart.
_IDENTITIES = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), ("name",)),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort",),
    "tolerations": ("key", "value", "effect"),
}
# When one of these leaves the spec, what others put into it stays.
_SHARED = frozenset(
    ("labels", "annotations", "nodeSelector", "resources", "limits", "requests", *_IDENTITIES)
)


class _Record(msgspec.Struct):
    v: int = 1
    fields: _Shape = {}


def copy_pytorch_job_fields(desired: Manifest, live: Manifest) -> bool:
    return _copy(PYTORCH, desired, live)


def copy_tf_job_fields(desired: Manifest, live: Manifest) -> bool:
    return _copy(TENSORFLOW, desired, live)


def copy_mpi_job_fields(desired: Manifest, live: Manifest) -> bool:
    return _copy(MPI_V2, desired, live)


def copy_job_fields(desired: Manifest, live: Manifest) -> bool:
    """Change `live` in place, and say whether it now needs to be written."""
    copy = {
        PYTORCH.kind: copy_pytorch_job_fields,
        TENSORFLOW.kind: copy_tf_job_fields,
        MPI_V2.kind: copy_mpi_job_fields,
    }
    return copy[desired["kind"]](desired, live)


def record_owned_fields(job: Manifest) -> None:
    """Record the names of the job's fields in an annotation. Values are left out, as they may be secrets."""
    record = msgspec.json.encode(_Record(fields=_shape("", _owned(job))), order="sorted")
    job["metadata"].setdefault("annotations", {})[OWNED_FIELDS] = record.decode()


def _copy(framework: Framework, desired: Manifest, live: Manifest) -> bool:
    for job in (desired, live):
        if job.get("kind") != framework.kind:
            raise InvalidInputError(f"expected a {framework.kind}, not a {job.get('kind')}")
    before = deepcopy(live)
    wanted = _owned(desired)
    _merge_fields(wanted, live, _recorded_shape(live))
    # Roles that the spec lacks are removed, even from a job that was created by hand.
    roles = live["spec"][framework.replica_field]
    for role in set(roles) - set(wanted["spec"][framework.replica_field]):
        del roles[role]
    if OWNED_FIELDS in desired["metadata"].get("annotations", {}):
        record = desired["metadata"]["annotations"][OWNED_FIELDS]
        live["metadata"].setdefault("annotations", {})[OWNED_FIELDS] = record
    return live != before


def _owned(job: Manifest) -> Manifest:
    metadata = {key: dict(job["metadata"].get(key, {})) for key in ("labels", "annotations")}
    metadata["annotations"].pop(OWNED_FIELDS, None)
    spec = deepcopy(job["spec"])
    # Once the job exists, `suspend` belongs to whichever controller admits it.
    spec.get("runPolicy", {}).pop("suspend", None)
    return {"metadata": {key: value for key, value in metadata.items() if value}, "spec": spec}


def _recorded_shape(live: Manifest) -> _Shape:
    try:
        return msgspec.json.decode(live["metadata"]["annotations"][OWNED_FIELDS], type=_Record).fields
    except (KeyError, msgspec.DecodeError):
        return {}


def _items(field: str, value: Any) -> dict[str, Any] | None:
    """A list's items by identity, or None for a value that can only be replaced whole."""
    keys = _IDENTITIES.get(field)
    if not keys or not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return None
    items = {"|".join(str(item.get(key, "")) for key in keys): item for item in value}
    return items if len(items) == len(value) else None


def _shape(field: str, value: Any) -> _Shape:
    if isinstance(value, dict):
        return {key: _shape(key, each) for key, each in value.items()}
    return {identity: _shape("", item) for identity, item in (_items(field, value) or {}).items()}


def _merge_fields(wanted: Manifest, live: Manifest, owned: _Shape, parent: str = "") -> None:
    for field in [field for field in owned if field in live and field not in wanted]:
        if field in _SHARED and isinstance(live[field], dict | list) and owned[field]:
            live[field] = _merge(field, type(live[field])(), live[field], owned[field])
            if live[field]:
                continue
        del live[field]
    for field, value in wanted.items():
        if field not in live:
            live[field] = deepcopy(value)
        elif not (parent in ("limits", "requests") and _same_quantity(value, live[field])):
            live[field] = _merge(field, value, live[field], owned.get(field, {}))


def _merge(field: str, wanted: Any, live: Any, owned: Any) -> Any:
    owned = owned if isinstance(owned, dict) else {}
    if isinstance(wanted, dict) and isinstance(live, dict):
        _merge_fields(wanted, live, owned, field)
        return live
    ours, theirs = _items(field, wanted), _items(field, live)
    if ours is None or theirs is None:
        return deepcopy(wanted)
    # Order matters in `env` and `initContainers`: ours take their old places in the new order.
    merged = (_merge("", item, theirs.get(identity), owned.get(identity)) for identity, item in ours.items())
    kept = [
        next(merged) if identity in ours else item
        for identity, item in theirs.items()
        if identity in ours or identity not in owned
    ]
    return [*kept, *merged]


def _same_quantity(wanted: Any, live: Any) -> bool:
    """Compare two quantities by value, because a controller may rewrite 1 as "1" and 1024Mi as 1Gi."""
    try:
        return parse_quantity(str(wanted)) == parse_quantity(str(live))
    except InvalidInputError:
        return False
