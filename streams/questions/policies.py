"""The scheduling policies that the clusters have had. They name every queue, so only administrators see them."""

from typing import Any

from streams.messages.base import Message
from streams.questions.base import InCluster, Question


class PolicyVersion(Message):
    cluster: str
    version: int
    time: str
    source: str
    changes: list[str]
    scheduling: dict[str, Any]


history = Question("policies", "/api/v1/config/history", InCluster, list[PolicyVersion])
