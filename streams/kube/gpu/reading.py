"""Reads the numbers that dialects keep in labels, annotations and resources. Faults become warnings."""

import re
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from streams.errors import InvalidInputError
from streams.kube.quantity import whole_value
from streams.kubetypes.meta import Quantities
from streams.kubetypes.node import Node
from streams.kubetypes.pod import Container

MAX_CARDS = 256
"""On one node. Beyond it GPUs are still counted, but not card by card."""
DEVICES_ANNOTATION = "slotstream/devices"

T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"\s*[0-9]{1,12}\s*")


def whole_number(text: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(text):
        raise InvalidInputError(f"{text[:40]!r} is not a whole number")
    return int(text)


def card_index(text: str, cards: int) -> int:
    index = whole_number(text)
    if index >= cards:
        raise InvalidInputError(f"the node has no card {index}")
    return index


def read_json(text: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInputError(str(error)[:120]) from None


def read_indexes(annotations: Mapping[str, str], key: str, cards: int, warnings: list[str]) -> list[int]:
    """The distinct card indexes in a comma-separated annotation; none if any is wrong."""
    try:
        parts = annotations.get(key, "").split(",")
        return sorted({card_index(part, cards) for part in parts if part.strip()})
    except InvalidInputError as error:
        warnings.append(f"{key}: {error}")
        return []


def container_amount(container: Container, resource: str) -> int:
    """Return a container's request for a resource, or else its limit, as the API server defaults it."""
    resources = container.resources
    if resources is None:
        return 0
    return max(0, whole_value(resources.requests.get(resource, resources.limits.get(resource, 0))))


class NodeReader:
    """A node's labels and resources as numbers; what cannot be read is 0 and leaves a warning."""

    def __init__(self, node: Node, evidence: Mapping[str, str]) -> None:
        self.name = node.metadata.name
        self.labels = evidence
        """The labels and register annotations that say something of GPUs."""
        self.resources = sorted({*node.status.capacity, *node.status.allocatable})
        self.warnings: list[str] = []
        self._status = node.status

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def number(self, *labels: str) -> int:
        """Read the first of these labels that is present."""
        for label in labels:
            if label in self.labels:
                try:
                    return whole_number(self.labels[label])
                except InvalidInputError as error:
                    self.warn(f"{label}: {error}")
        return 0

    def allocatable(self, resource: str) -> int:
        # A node that states no allocatable resources at all offers its capacity, as the API server has it.
        return self._amount(self._status.allocatable or self._status.capacity, resource)

    def capacity(self, resource: str) -> int:
        return max(self._amount(self._status.capacity, resource), self.allocatable(resource))

    def _amount(self, amounts: Quantities, resource: str) -> int:
        try:
            return max(0, whole_value(amounts[resource])) if resource in amounts else 0
        except InvalidInputError as error:
            self.warn(f"{resource}: {error}")
            return 0
