"""One condition type for every kind of training job."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kubetypes.meta import Condition


class JobCondition(Condition):
    """Adds what people read to the `type`, `status`, `reason` and `last_transition_time` of any condition."""

    message: str = ""
    last_update_time: str | None = None


def common_condition_from_mpi(condition: Mapping[str, Any]) -> JobCondition:
    """A condition of either MPIJob version, field for field. The other kinds' conditions read alike."""
    try:
        return msgspec.convert(condition, JobCondition)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"invalid condition: {error}") from None
