"""Keeps Python's garbage collector from walking what lives long."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def relax_garbage_collection() -> None:
    """An engine holds millions of objects, which Python's default would walk again and again."""
    gc.set_threshold(20_000, 10, 200)


@contextmanager
def long_lived() -> Iterator[None]:
    """The collector leaves what is built here alone, until `collect_engines`."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_engines() -> None:
    gc.unfreeze()
    gc.collect()
