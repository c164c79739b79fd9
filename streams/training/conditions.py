"""One condition type for every kind of training job."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kubetypes.meta import Condition


class JobCondition(Condition):
    """A condition with its message and update time."""

    message: str = ""
    last_update_time: str | None = None


def common_condition_from_mpi(condition: Mapping[str, Any]) -> JobCondition:
    """Convert a condition of either MPIJob version. The other kinds' conditions have the same fields."""
    try:
        return msgspec.convert(condition, JobCondition)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"invalid condition: {error}") from None
