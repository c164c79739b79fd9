"""Controls as the commands write them, for scenarios."""

from streams.kube.controls import HOLD, HOLD_NOTE, MAINTENANCE, MAINTENANCE_NOTE, Note, bump_key
from tests.support.builders import manifest, pod, stamp


def annotated(made, changes):
    """An annotation that is None is removed."""
    merged = made["metadata"]["annotations"] | changes
    annotations = {key: value for key, value in merged.items() if value is not None}
    return {**made, "metadata": made["metadata"] | {"annotations": annotations}}


def held(made, time="08:00", author="alice", reason="wrong data"):
    return annotated(made, {HOLD: reason, HOLD_NOTE: str(Note("hold", stamp(time), author, reason))})


def released(made, time, author="bob", reason="mended"):
    return annotated(made, {HOLD: None, HOLD_NOTE: str(Note("release", stamp(time), author, reason))})


def bumps(*names, time="08:00", action="bump", namespace="kube-system"):
    notes = {bump_key(name): str(Note(action, stamp(time), "root", "deadline", name)) for name in names}
    return manifest("v1", "Namespace", namespace, annotations=notes)


def maintained(made, start="10:00", end="12:00"):
    window = f"{stamp(start)}/{stamp(end)}"
    note = Note("maintain", stamp("08:00"), "root", "firmware", window)
    return annotated(made, {MAINTENANCE: window, MAINTENANCE_NOTE: str(note)})


def limited(name, limit, gpus=1, *, annotations=None, **options):
    return pod(name, gpus, annotations={"slotstream/time-limit": limit, **(annotations or {})}, **options)


def disruption_budget(labels, allowed):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", "budget", "ml", spec=spec, status=status)
