"""Declares an endpoint. Its function's annotations give the parameters and the answer."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar, get_type_hints

import msgspec

from streams.timestamps import parse_time

if TYPE_CHECKING:
    # A worker's server declares routes too, and starts sooner without the reports.
    from streams.endpoints.reader import Reader

P = TypeVar("P", bound="Parameters")
A = TypeVar("A")
Body = Generator[str, None, None]
Time = Annotated[str, msgspec.Meta(description="RFC 3339. By default, the latest known state")]


class Parameters(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string. A misspelt filter is refused, because ignoring it would give a wrong figure."""


@dataclass(frozen=True, slots=True)
class Endpoint(Generic[P, A]):
    path: str
    summary: str
    compute: Callable[["Reader", P], A]
    access: Literal["admin", "scoped"]
    media: str | None
    """Set if the answer is a `Body` of that type, which is sent as it comes."""
    schema: Any
    """The type of the JSON in such a body."""

    @property
    def parameters(self) -> type[P]:
        shape: type[P] = get_type_hints(self.compute)["params"]
        return shape

    @property
    def answer(self) -> Any:
        return self.schema if self.media else get_type_hints(self.compute)["return"]


def endpoint(
    path: str,
    summary: str,
    access: Literal["admin", "scoped"] = "admin",
    media: str | None = None,
    schema: Any = None,
) -> Callable[[Callable[["Reader", P], A]], Endpoint[P, A]]:
    """Make an endpoint of a function. Only administrators may ask it, unless it is declared `scoped`."""
    return lambda compute: Endpoint(path, summary, compute, access, media, schema)


class InCluster(Parameters, kw_only=True):
    cluster: Annotated[str, msgspec.Meta(min_length=1, description="By default, every one")] | None = None


class AtMoment(InCluster, kw_only=True):
    at: Time | None = None

    def time(self) -> int | None:
        return None if self.at is None else parse_time(self.at)
