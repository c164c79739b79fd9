"""What to do when a real server cannot be had."""

import os
from contextlib import contextmanager

import pytest

from tools.stack.cache import UnavailableError


@contextmanager
def skip_if_unavailable():
    """Skip with the cause and the remedy; with CI=true, fail."""
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI") == "true":
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))
