"""The nodes to simulate on: `4x8:H100+8x8:A100`, the recorded ones, openb's node list, or our own."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB
from streams.model.gpu_models import matching_models
from streams.simulator.cells import integer_parser, parse_memory, parse_millicores
from streams.simulator.csv_input import CsvFile, Row
from streams.timestamps import LATEST

HISTORY = "history"
GPU = "nvidia.com/gpu"
MODEL_LABEL = "nvidia.com/gpu.product"
ANY_MODEL_LABEL = "slotstream/any-model"
MAX_NODES = 100_000
_MAX_GPUS = 64
# For nodes whose CPU or memory is not given, so that only GPUs limit them.
_AMPLE_CPU, _AMPLE_MEMORY = 10**8, 2**46
_PODS = 1000
_TERM = re.compile(r"([0-9]{1,9})[xX]([0-9]{1,9})(?::(\w[\w .-]{0,62}))?")
_OPENB, _OURS = ("sn", "cpu_milli", "memory_mib", "gpu"), ("gpus", "name", "count", "cpus", "memory", "model")

_read_gpus, _read_count, _read_amount = (
    integer_parser(_MAX_GPUS),
    integer_parser(MAX_NODES),
    integer_parser(10**9),
)

Manifest = dict[str, Any]


class NodeState(NamedTuple):
    """A node from one time until its next state. One that has been removed has no GPUs."""

    since: int
    gpus: float
    manifest: Manifest


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    gpus: float
    cpu_milli: int = _AMPLE_CPU
    memory_bytes: int = _AMPLE_MEMORY
    model: str = ""
    place: Mapping[str, str] = field(default_factory=dict)
    """What prices select by, beside the model."""
    recorded: Manifest | None = None
    """The real node that it is or is a copy of, in good health."""
    changes: Sequence[NodeState] = ()
    """Empty if it is always there and in good health."""

    @property
    def takes_anything(self) -> bool:
        """Nothing is known of it but its size, so no model or selector rules it out."""
        return bool(self.gpus) and not (self.model or self.recorded)

    @property
    def offers(self) -> list[str]:
        """The extended resources of a recorded node."""
        return [name for name in self.recorded["status"]["capacity"] if "/" in name] if self.recorded else []

    def states(self) -> Sequence[NodeState]:
        return self.changes or [NodeState(0, self.gpus, self.manifest())]

    def manifest(self) -> Manifest:
        if self.recorded:
            return self.recorded
        amounts = {"cpu": f"{self.cpu_milli}m", "memory": str(self.memory_bytes), "pods": str(_PODS)}
        amounts |= {GPU: str(self.gpus)} if self.gpus else {}
        labels = {MODEL_LABEL: self.model} if self.model else {ANY_MODEL_LABEL: ""} if self.gpus else {}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "uid": self.name, "labels": labels},
            "status": {"capacity": amounts, "allocatable": amounts},
        }

    def gpu_time(self, start: float, end: float) -> float:
        """The GPUs that it has, times the part of the range for which it has them."""
        edges = [(each.since, each.gpus) for each in self.changes] or [(0, self.gpus)]
        return sum(
            gpus * max(0, min(until, end) - max(since, start))
            for (since, gpus), (until, _) in pairwise([*edges, (LATEST, 0)])
        )


@dataclass(frozen=True, slots=True)
class Fleet:
    name: str
    nodes: list[Node]
    """By name, which is the order in which ties are broken."""
    notes: tuple[str, ...] = ()

    @property
    def gpus(self) -> int:
        return round(sum(node.gpus for node in self.latest().nodes))

    def with_at_most(self, copies: int) -> "Fleet":
        """The fleet with no more than that many of the nodes that differ only in their names."""
        seen, nodes = Counter[object](), []
        for node in self.nodes:
            kind = node.name if node.recorded else (node.gpus, node.cpu_milli, node.memory_bytes, node.model)
            seen[kind] += 1
            if seen[kind] <= copies:
                nodes.append(node)
        return replace(self, nodes=nodes)

    def latest(self) -> "Fleet":
        """The fleet without the nodes that have been removed."""
        return replace(self, nodes=[node for node in self.nodes if not node.changes or node.changes[-1].gpus])


def read_fleet(text: str, recorded: Sequence[Node] = ()) -> Fleet:
    """Read a fleet from the path of a CSV file, or from terms joined by `+`.

    A term with a model makes copies of a `recorded` node of that model, if there is one.
    """
    terms = [each.strip() for each in text.split("+")]
    if not all(each == HISTORY or _TERM.fullmatch(each) for each in terms):
        return _read_file(text)
    if terms.count(HISTORY) > 1:
        raise InvalidInputError(f"--nodes {text[:200]}: name {HISTORY} once")
    if HISTORY in terms and not recorded:
        raise InvalidInputError("no node with GPUs is recorded for that cluster: give --nodes a file or 80x8")
    nodes, notes = list(recorded) if HISTORY in terms else [], []
    for number, term in enumerate(filter(None, map(_TERM.fullmatch, terms))):
        count, gpus, model = int(term[1]), int(term[2]), term[3] or ""
        if not (0 < count <= MAX_NODES - len(nodes) and 0 < gpus <= _MAX_GPUS):
            raise InvalidInputError(f"--nodes {text}: use 1 to {MAX_NODES:,} nodes of 1 to {_MAX_GPUS} GPUs")
        like = _recorded_like(model, gpus, recorded)
        for name in _numbered("node" if len(terms) == 1 else f"set{number}", count):
            nodes.append(_copy(like, name, gpus) if like else Node(name, gpus, model=model))
        if like:
            notes.append(f"{term[0]} is modelled on the node {like.name}, with its labels, taints and price.")
        elif model and recorded:
            notes.append(
                f"No recorded node is like {term[0]}, so pods that select nodes by label cannot use it."
            )
    return Fleet(text, sorted(nodes, key=lambda node: node.name), tuple(notes))


def names_history(text: str) -> bool:
    return HISTORY in map(str.strip, text.split("+"))


def _recorded_like(model: str, gpus: int, recorded: Sequence[Node]) -> Node | None:
    """Choose the node to copy: one of whole cards if there is any, else one of the same size."""
    models = matching_models(model, (node.model for node in recorded)) if model else []
    alike = [node for node in recorded if node.model in models and node.recorded]
    alike = [node for node in alike if _has_whole_cards(node)] or [
        node for node in alike if node.gpus == gpus
    ]
    if len(found := sorted({node.model for node in alike})) > 1:
        raise InvalidInputError(f"--nodes: {model} may mean {' or '.join(found)}: write one in full")
    return min(
        alike,
        key=lambda node: (not node.states()[-1].gpus, abs(node.gpus - gpus), -node.states()[0].since),
        default=None,
    )


def _has_whole_cards(node: Node) -> bool:
    return str(node.manifest()["status"]["capacity"].get(GPU)) == f"{node.gpus:g}"


def _copy(like: Node, name: str, gpus: int) -> Node:
    """Copy a recorded node. With other GPUs, it has CPU and memory in proportion."""
    original, scale = like.manifest(), gpus / like.gpus
    cpu, memory = round(like.cpu_milli * scale), round(like.memory_bytes * scale)
    labels = original["metadata"].get("labels", {}) | {"kubernetes.io/hostname": name}
    status = original["status"]
    if scale != 1:
        amounts = status["allocatable"] | {GPU: str(gpus), "cpu": f"{cpu}m", "memory": str(memory)}
        status, labels = (
            status | {"capacity": amounts, "allocatable": amounts},
            labels | {f"{GPU}.count": str(gpus)},
        )
    metadata = original["metadata"] | {"name": name, "uid": name, "labels": labels}
    return Node(
        name, gpus, cpu, memory, like.model, like.place, original | {"metadata": metadata, "status": status}
    )


def _read_file(text: str) -> Fleet:
    if not Path(text).exists():
        raise InvalidInputError(
            f"--nodes {text[:200]!r} is neither a file nor a fleet such as 80x8 or 4x8:H100+8x8:A100"
        )
    file = CsvFile(Path(text), (*_OPENB, *_OURS))
    is_openb = "gpus" not in file.columns and set(_OPENB[:3]).intersection(file.columns)
    ignored = file.expect(_OPENB, ("model",)) if is_openb else file.expect(_OURS[:1], _OURS)
    nodes: dict[str, Node] = {}
    for index, row in enumerate(file.rows()):
        if row.is_total:
            raise InvalidInputError(f"{row.place}: it is a total and no node: remove it")
        for node in _openb_node(row) if is_openb else _our_nodes(index, row):
            if nodes.setdefault(node.name, node) is not node:
                raise InvalidInputError(f"{row.place}: the node {node.name[:60]} is listed twice")
        if len(nodes) > MAX_NODES:
            raise InvalidInputError(f"{row.place}: a fleet has at most {MAX_NODES:,} nodes")
    notes = (f"These columns of {text} are ignored: {', '.join(ignored)[:400]}.",) if ignored else ()
    fleet = Fleet(text, [nodes[name] for name in sorted(nodes)], notes)
    if not fleet.gpus:
        raise InvalidInputError(f"{text} lists no GPUs")
    return fleet


def _openb_node(row: Row) -> Iterator[Node]:
    cpu, memory = row.read("cpu_milli", _read_amount), row.read("memory_mib", _read_amount) * MIB
    yield Node(row.read("sn", str), row.read("gpu", _read_gpus), cpu, memory, row.text("model"))


def _our_nodes(index: int, row: Row) -> Iterator[Node]:
    stem, gpus = row.text("name") or f"node{index}", row.read("gpus", _read_gpus)
    cpu = row.optional("cpus", parse_millicores, _AMPLE_CPU)
    memory = row.optional("memory", parse_memory, _AMPLE_MEMORY)
    for name in _numbered(stem, row.read("count", _read_count)) if row.has("count") else [stem]:
        yield Node(name, gpus, cpu, memory, row.text("model"))


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}-{index:0{len(str(count - 1))}}" for index in range(count)]
