"""Declares an endpoint: the function that answers a question."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Generic, Literal

from streams.endpoints.reader import Reader
from streams.questions.base import A, P, Question


@dataclass(frozen=True, slots=True)
class Endpoint(Generic[P, A]):
    question: Question[P, A]
    summary: str
    compute: Callable[[Reader, P], A]
    access: Literal["admin", "scoped"]
    schema: Any
    """The type of the JSON in its answer, if it has any."""


def endpoint(
    question: Question[P, A], summary: str, access: Literal["admin", "scoped"] = "admin", schema: Any = None
) -> Callable[[Callable[[Reader, P], A]], Endpoint[P, A]]:
    """Make an endpoint of a function. Only administrators may ask it, unless it is declared `scoped`.

    An export in JSON gives its `schema`.
    """
    return lambda compute: Endpoint(
        question, summary, compute, access, schema if question.media else question.answer
    )


def endpoint_for(question: Question[P, A]) -> Endpoint[P, A]:
    """Find a question's endpoint, without loading those of other topics."""
    declared = vars(import_module(f"streams.endpoints.{question.topic}")).values()
    return next(each for each in declared if isinstance(each, Endpoint) and each.question is question)
