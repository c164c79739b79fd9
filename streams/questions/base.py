"""Declares a question."""

from collections.abc import Generator
from types import GeneratorType
from typing import Annotated, Generic, TypeVar

import msgspec

from streams.timestamps import parse_time

P = TypeVar("P", bound="Parameters")
A = TypeVar("A")
Body = Generator[str, None, None]
Time = Annotated[str, msgspec.Meta(description="RFC 3339. By default, the latest known state")]


class Parameters(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string. A misspelt filter is refused, because ignoring it would give a wrong figure."""


class Question(Generic[P, A]):
    media: str | None = None
    """Set if the answer is not one JSON document."""

    def __init__(self, topic: str, path: str, parameters: type[P], answer: type[A]) -> None:
        """`topic` names the module of `streams.endpoints` that answers it."""
        self.topic, self.path, self.parameters, self.answer = topic, path, parameters, answer


class Export(Question[P, Body]):
    """A question whose answer is text of some media type, which is sent as it comes."""

    def __init__(self, topic: str, path: str, parameters: type[P], media: str) -> None:
        super().__init__(topic, path, parameters, GeneratorType)
        self.media = media


class InCluster(Parameters, kw_only=True):
    cluster: Annotated[str, msgspec.Meta(min_length=1, description="By default, every one")] | None = None


class AtMoment(InCluster, kw_only=True):
    at: Time | None = None

    def time(self) -> int | None:
        return None if self.at is None else parse_time(self.at)
