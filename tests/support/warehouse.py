"""A fresh history for each test.

chDB runs one folder at a time in a process: close one warehouse before opening another folder.
"""

import shutil

import pytest

from streams.messages.records import Allocation, Mark, NodeChange
from streams.settings import Settings
from streams.timestamps import parse_time
from streams.warehouse import open_warehouse


@pytest.fixture(scope="session")
def _migrated_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    open_warehouse(folder, None, Settings(), write=True).close()
    return folder


@pytest.fixture
def data_folder(_migrated_folder, tmp_path):
    """A folder for `--data`, with the schema and no rows. Nothing holds it."""
    return shutil.copytree(_migrated_folder, tmp_path / "data", symlinks=True)


@pytest.fixture
def warehouse(data_folder):
    """Open for writing. Commands run in this process with `--data data_folder` share it."""
    with open_warehouse(data_folder, None, Settings(), write=True) as opened:
        yield opened


def at(time):
    """Milliseconds, from milliseconds or from a UTC time such as `2024-01-31T22:00`."""
    return parse_time(f"{time}Z" if "T" in time else f"{time}T00:00Z") if isinstance(time, str) else time


def allocation(uid, start, end=None, gpus=1, **fields):
    defaults = {
        "cluster": "test",
        "created": at(start),
        "version": 1 if end is None else 2,
        "namespace": "ml",
        "pod": uid,
        "job": uid,
        "node": "n1",
        "user": "alice",
        "gpu_numerator": gpus,
    }
    return Allocation(uid=uid, start=at(start), end=at(end), **defaults | fields)


def node_change(name, time, gpus=8, cluster="test", **fields):
    return NodeChange(cluster=cluster, node=name, time=at(time), gpus=gpus, **fields)


def mark(time, cluster="test", live=False):
    return Mark(cluster=cluster, healthy=at(time), live=live)
