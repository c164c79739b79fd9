"""The nodes to simulate on: `COUNTxGPUS`, openb's node list, or our own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB
from streams.simulator.csv_input import CsvFile, Row, integer_parser, parse_memory, parse_millicores
from streams.simulator.workload import GPU, MODEL_LABEL

MAX_NODES = 100_000
_MAX_GPUS = 64
# For nodes whose CPU or memory is not given, so that only GPUs limit them.
_AMPLE_CPU, _AMPLE_MEMORY = 10**8, 2**46
_PODS = 1000

_read_gpus, _read_count, _read_amount = (
    integer_parser(_MAX_GPUS),
    integer_parser(MAX_NODES),
    integer_parser(10**9),
)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    gpus: int
    cpu_milli: int = _AMPLE_CPU
    memory_bytes: int = _AMPLE_MEMORY
    model: str = ""

    def manifest(self) -> dict[str, Any]:
        amounts = {"cpu": f"{self.cpu_milli}m", "memory": str(self.memory_bytes), "pods": str(_PODS)}
        amounts |= {GPU: str(self.gpus)} if self.gpus else {}
        labels = {MODEL_LABEL: self.model} if self.model else {}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "uid": self.name, "labels": labels},
            "status": {"capacity": amounts, "allocatable": amounts},
        }


@dataclass(frozen=True, slots=True)
class Fleet:
    name: str
    nodes: list[Node]
    """By name, which is the order in which ties are broken."""

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)


def read_fleet(text: str) -> Fleet:
    """Read a fleet from `COUNTxGPUS` or from the path of a CSV file."""
    if uniform := re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text):
        count, gpus = map(int, uniform.groups())
        if not (0 < count <= MAX_NODES and 0 < gpus <= _MAX_GPUS):
            raise InvalidInputError(f"--nodes {text}: use 1 to {MAX_NODES:,} nodes of 1 to {_MAX_GPUS} GPUs")
        return Fleet(text, [Node(name, gpus) for name in _numbered("node", count)])
    if not Path(text).exists():
        raise InvalidInputError(f"--nodes {text[:200]!r} is neither a file nor a fleet such as 80x8")
    nodes: dict[str, Node] = {}
    for row, node in _read_nodes(CsvFile(Path(text))):
        if re.fullmatch(r"(sub|grand )?totals?:?", row.text("name") or row.text("sn"), re.IGNORECASE):
            raise InvalidInputError(f"{row.place}: it is a total and no node: remove it")
        if nodes.setdefault(node.name, node) is not node:
            raise InvalidInputError(f"{row.place}: the node {node.name[:60]} is listed twice")
        if len(nodes) > MAX_NODES:
            raise InvalidInputError(f"{row.place}: a fleet has at most {MAX_NODES:,} nodes")
    fleet = Fleet(text, [nodes[name] for name in sorted(nodes)])
    if not fleet.gpus:
        raise InvalidInputError(f"{text} lists no GPUs")
    return fleet


def _read_nodes(file: CsvFile) -> Iterator[tuple[Row, Node]]:
    if {"sn", "cpu_milli", "memory_mib"}.intersection(file.columns):
        file.expect(("sn", "cpu_milli", "memory_mib", "gpu"), ("model",))
        for row in file.rows():
            cpu, memory = row.read("cpu_milli", _read_amount), row.read("memory_mib", _read_amount) * MIB
            yield row, Node(row.read("sn", str), row.read("gpu", _read_gpus), cpu, memory, row.text("model"))
        return
    file.expect(("gpus",), ("name", "count", "cpus", "memory", "model"))
    for index, row in enumerate(file.rows()):
        stem, gpus = row.text("name") or f"node{index}", row.read("gpus", _read_gpus)
        cpu = row.optional("cpus", parse_millicores, _AMPLE_CPU)
        memory = row.optional("memory", parse_memory, _AMPLE_MEMORY)
        for name in _numbered(stem, row.read("count", _read_count)) if row.has("count") else [stem]:
            yield row, Node(name, gpus, cpu, memory, row.text("model"))


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}-{index:0{len(str(count - 1))}}" for index in range(count)]
