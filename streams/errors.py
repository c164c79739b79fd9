"""Failures that a person can put right, as opposed to defects."""


class SlotstreamError(Exception):
    """An error for the user. Its text is one line with the cause and, where there is one, the remedy."""


class InvalidInputError(SlotstreamError, ValueError):
    """An argument, file or object that cannot be used as given."""


class UnreachableError(SlotstreamError):
    """Kafka, ClickHouse, Prometheus or the API server did not answer. Worth retrying."""


class NotFoundError(InvalidInputError):
    """What was named is not stored, or is not the caller's to see."""


class UnauthenticatedError(SlotstreamError):
    """A request did not show who sent it."""


class ForbiddenError(SlotstreamError):
    """The caller is known, and may not do this."""
