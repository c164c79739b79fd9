"""The data folder and the backup of each release must open whole. Add samples for a new format; never edit one.

Each sample is of the live cluster `test`, whose pods all started at 08:00. The history reaches 09:00, when the
pod `short` (1 GPU) ended. The outbox in the SQLite state reaches 10:00, when the gang `train` (8 GPUs) ended.
The pod `notebook` (2 GPUs) still runs, and `huge` waits. A GPU-hour costs 2.50.
"""

import gzip
import json
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from streams.cli import slotstream
from streams.engine import Engine
from streams.errors import SlotstreamError
from streams.messages.frames import Frame
from streams.pipeline.sqlite_store import SqliteStore
from streams.reports import ReportQuery, usage_report
from streams.reports.jobs import list_jobs
from streams.settings import Settings
from streams.warehouse import open_warehouse
from streams.warehouse.admin.settle import settle_all
from streams.warehouse.queries.jobs import JobFilter
from tests.formats.comparison import includes
from tests.support.builders import at
from tests.support.warehouse import mark

pytestmark = pytest.mark.usefixtures("rollup_for_any_size")


@pytest.fixture(params=[1])
def version(request):
    return request.param


@pytest.fixture
def backup(version):
    return Path(__file__).with_name(f"version-{version}.backup.gz")


@pytest.fixture
def folder(version, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"version-{version}.data.tar.xz")) as archive:
        archive.extractall(tmp_path / "released", filter="tar")
    return tmp_path / "released" / "data"


def rows_by_table(backup):
    tables, rows = {}, None
    for line in map(json.loads, gzip.decompress(backup.read_bytes()).splitlines()[1:-1]):
        if isinstance(line, list):
            rows = tables[line[0]] = []
        else:
            rows.append(line)
    return tables


def bill(cli, folder):
    rows = json.loads(cli("usage", "--data", folder, "--by", "team", "--range", "2026-03", "-o", "json"))
    return {row["key"]: (row["gpuHours"], row["cost"]) for row in rows}


def assert_holds_every_row(cli, folder, backup):
    cli("backup", folder.parent / "again.gz", "--data", folder)
    found, released = rows_by_table(folder.parent / "again.gz"), rows_by_table(backup)
    assert all(released.values())
    for table, rows in released.items():
        assert len(found[table]) == len(rows), table
        assert [row for row in rows if not any(includes(each, row) for each in found[table])] == []


def assert_derived_tables_are_filled(folder):
    with open_warehouse(folder, None, Settings()) as warehouse:
        stored = {
            row["job"]: row["state"] == "finished" for row in warehouse.query("SELECT job, state FROM jobs")
        }
        found = list_jobs(warehouse, JobFilter(), finished=9)
        assert {job.job: job.state == "finished" for job in found} == stored != {}
        assert sum(job.cost or 0 for job in found) == 27.5
        # The samples' one day is settled once the mark has left it.
        warehouse.store([mark("2026-04-02T08:00", live=True)])
        settle_all(warehouse)
        assert warehouse.query("SELECT count() > 0 AS filled FROM ledger_settled_usage") == [{"filled": 1}]
        hours = usage_report(warehouse, Settings().billing, ReportQuery()).total["gpuHours"]
        assert warehouse.query("SELECT sum(gpu_hours) AS hours FROM allocations") == [{"hours": hours}]


def test_the_data_folder_opens_with_every_row_and_the_same_bill(cli, folder, backup):
    assert bill(cli, folder) == {"research": (3, 7.5), "product": (8, 20)}
    assert_holds_every_row(cli, folder, backup)
    assert_derived_tables_are_filled(folder)


def test_the_backup_restores_with_every_row_and_the_same_bill(cli, backup, tmp_path):
    cli("restore", backup, "--data", tmp_path / "restored")
    assert bill(cli, tmp_path / "restored") == {"research": (3, 7.5), "product": (8, 20)}
    assert_holds_every_row(cli, tmp_path / "restored", backup)
    assert_derived_tables_are_filled(tmp_path / "restored")


def test_the_outbox_is_stored_and_an_engine_goes_on_from_the_state(cli, folder):
    with (
        SqliteStore(folder, "test") as state,
        open_warehouse(folder, None, Settings(), write=True) as warehouse,
    ):
        unsent = state.read_outbox()
        assert warehouse.store(unsent.records, unsent.events) == []
        engine = Engine("test", Settings(), "bind", "later", state.objects())
        cursor, now = engine.cursor, at("11:00")
        frame = Frame(cluster="test", term=cursor.term, sequence=cursor.sequence + 1, time=now, healthy=now)
        records = engine.apply(frame).records
        checkpoint = engine.checkpoint()
        assert warehouse.store([*records, *checkpoint.records]) == []
    assert {"test/ml/notebook", "test/ml/huge"} <= {key for key, row in checkpoint.jobs if row}
    assert bill(cli, folder) == {"research": (7, 17.5), "product": (16, 40)}


def test_doctor_leaves_the_folder_as_the_release_can_open_it(folder, tmp_path):
    options = ["-o", "json", "--data", folder, "--kubeconfig", tmp_path / "none"]
    (tmp_path / "none").touch()
    findings = json.loads(CliRunner().invoke(slotstream, ["doctor", *map(str, options)]).stdout)

    assert "schema is missing or old" in {row["check"]: row["detail"] for row in findings}["History"]
    with pytest.raises(SlotstreamError, match="old"):
        open_warehouse(folder, None, Settings(), upgrade=False)
