"""A fresh history for each test.

chDB runs one folder at a time in a process: close one warehouse before opening another folder.
"""

import shutil

import msgspec
import pytest

from streams.messages.events import Description, Ending, Finished, Started
from streams.messages.records import Allocation, Mark, NodeChange
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.timestamps import format_time, parse_time
from streams.warehouse import open_warehouse
from streams.warehouse.billing_rules import ApplyBilling
from streams.warehouse.ingest.writer import EVENT_TABLE, RECORD_TABLES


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


def job_event(kind, name, time, *, submitted=None, started=None, cluster="test", **fields):
    """A Submitted, Started, Updated or Finished event of the job `ml/NAME`."""
    data = {
        "cluster": cluster,
        "mode": "observe",
        "job_uid": name,
        "queue": "default",
        "user": "alice",
        "kind": "Job",
        "workload": name,
        "min_members": 1,
        "pods": 1,
        "gpus": 1,
        "priority": 0,
        "submitted": format_time(at(submitted or time)),
        "started": format_time(at(started or time)) if started or kind is Started else None,
    } | fields
    when = format_time(at(time))
    ending = {"outcome": "succeeded", "finished": when, "gpu_hours": 1}
    return kind(
        id=f"{name}/{kind.__name__}/{when}",
        source=f"/clusters/{cluster}",
        subject=f"ml/{name}",
        time=when,
        data=Ending(**ending | data) if kind is Finished else Description(**data),
    )


def worked_example():
    """Three allocations around the end of January 2024; the last is first stored open."""
    trial = {"user": "alice", "pool": "a100", "workload_kind": "PyTorchJob"}
    return [
        allocation("A", "2024-01-31T22:00", "2024-02-01T02:00", 4, labels=["nlp", "prod"], **trial),
        allocation(
            "B", "2024-01-31T10:00", "2024-01-31T10:30", user="bob", pool="t4", workload_kind="Notebook"
        ),
        allocation("C", "2024-02-01T12:00", None, 2, labels=["nlp"], **trial),
        allocation("C", "2024-02-01T12:00", "2024-02-02T06:00", 2, labels=["nlp"], **trial),
    ]


def keep_versions_apart(warehouse):
    """Stop merges, so that reads must tell the versions apart themselves. Deletions wait meanwhile."""
    for table in (*RECORD_TABLES.values(), EVENT_TABLE):
        warehouse.execute(f"SYSTEM STOP MERGES {table}")


def allow_merges(warehouse):
    for table in (*RECORD_TABLES.values(), EVENT_TABLE):
        warehouse.execute(f"SYSTEM START MERGES {table}")


def store_billing(warehouse, section):
    """Store a version of the rules, from BillingSettings or from what a configuration file would hold."""
    warehouse.change(ApplyBilling(msgspec.convert(section, BillingSettings), "test"))
