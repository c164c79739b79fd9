"""Keeps Python's garbage collector from scanning long-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def relax_garbage_collection() -> None:
    """Collect less often. By default Python would scan an engine's millions of objects again and again."""
    gc.set_threshold(20_000, 10, 200)


@contextmanager
def long_lived() -> Iterator[None]:
    """Exempt the objects built in this block from collection, until `collect_engines` is called."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_engines() -> None:
    """Free the engines that have been dropped."""
    gc.unfreeze()
    gc.collect()
