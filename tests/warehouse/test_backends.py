"""SQL from outside, and reading a folder that another process holds."""

import json
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from streams.data_folder import HOLDER_FILE, find_holder
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.history import History
from streams.settings import Settings
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse import QueryError, open_warehouse
from streams.warehouse.backends.relay import RelayedWarehouse
from tests.support.recordings import generated_runs, jsonl, plain_sums, reported_sums, watch_events
from tests.support.warehouse import worked_example

HOLDER = """
import asyncio, pathlib, sys
from streams.api import Health, serve
from streams.settings import Settings
from streams.warehouse import open_warehouse

async def hold():
    with open_warehouse(pathlib.Path(sys.argv[1]), None, Settings(), write=True) as warehouse:
        async with serve(warehouse, Settings(), "127.0.0.1:0", Health()):
            print("serving", flush=True)
            await asyncio.to_thread(sys.stdin.read)

asyncio.run(hold())
"""


def test_sql_reads_only_the_history(cli, warehouse, data_folder, tmp_path):
    warehouse.store(worked_example())
    outside, written = tmp_path / "outside", tmp_path / "written"
    outside.write_text("text")
    for sql in [
        "DROP TABLE ledger_allocations",
        "INSERT INTO ledger_marks VALUES ('x', 1, false)",
        "SELECT 1; DROP TABLE ledger_allocations",
        "SELECT 1) UNION ALL (SELECT 1",
        "USE system",
        f"SELECT 1 INTO OUTFILE '{written}'",
        f"SELECT file('{outside}')",
        f"SELECT arrayMap(`file`, ['{outside}'])",
        f"SELECT * FROM (SELECT '{outside}') APPLY file",
        f"SELECT * FROM file('{outside}', LineAsString)",
        f"SELECT 'text' IN file('{outside}', LineAsString)",
        "SELECT 1 SETTINGS max_execution_time = 0",
        f"SELECT {' ' * 40_000} 1",
        "",
    ]:
        with pytest.raises(SlotstreamError):
            cli("sql", sql, "--data", data_folder)
    assert not written.exists()
    query = "\ufeffSELECT count() n FROM allocations\r\n"
    query += "WHERE user LIKE {user:String} AND cluster = {cluster:String};\r\n"
    options = ["-p", "user=al%", "--cluster=test", "-ojson", "--data", data_folder]
    assert json.loads(cli("sql", "-", *options, stdin=query.encode())) == [{"n": 2}]
    assert "gpu_hours" in cli("sql", "--data", data_folder)


def test_a_parameter_arrives_as_it_was_given(warehouse):
    texts = ["", "\\N", "NULL", "%s {x:Int8}", "é漢🙂", "\\'],'", *map(chr, range(128))]
    whole = "".join(texts)
    given = {"text": whole, "texts": texts, "numbers": (1.5, -2), "none": None, "null": "\\N"}
    sql = """SELECT {text:String} AS text, {texts:Array(String)} AS texts, {numbers:Array(Float64)} AS numbers,
        {none:Nullable(String)} AS none, {null:Nullable(String)} AS `null`"""
    assert warehouse.query(sql, given) == [given | {"numbers": [1.5, -2]}]

    sql = "SELECT toUnixTimestamp({whole:DateTime}), toUnixTimestamp64Milli({fine:DateTime64(3)})"
    whole = datetime(1971, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    for fine in (0, 250):
        naive = datetime.fromisoformat(f"1971-01-01T00:00:00.{fine:03}")
        found = History(warehouse.folder).sql(sql, whole=whole, fine=naive)
        assert found.values.tolist() == [[365 * 86400, 365 * 86400_000 + fine]]


def test_a_query_is_bounded_and_spoils_no_other(warehouse, data_folder):
    tight = Settings(warehouse=WarehouseSettings(query_memory_mib=64))
    with open_warehouse(data_folder, None, tight) as reader:
        with pytest.raises(QueryError, match=r"(?i)memory limit"):
            reader.query("SELECT length(groupArray(number)) FROM numbers(100000000)")
        endless = reader.stream("SELECT number FROM system.numbers")
        assert next(endless) == {"number": 0}
        warehouse.store(worked_example())
        with ThreadPoolExecutor(4) as pool:
            assert {len(rows) for rows in pool.map(reader.query, ["SELECT uid FROM allocations"] * 8)} == {3}
        endless.close()
        assert reader.query("SELECT 1 AS one") == [{"one": 1}]


def test_a_held_folder_is_read_through_its_holder(cli, data_folder, tmp_path):
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        warehouse.store(worked_example())
    commands = [
        ("usage", "--period=daily", "--by=label"),
        ("usage", "--capacity"),
        ("sql", "SELECT 1 AS one"),
    ]
    direct = [cli(*command, "--data", data_folder) for command in commands]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, data_folder], **pipes) as process:
        assert process.stdout.readline() == b"serving\n"
        assert stat.S_IMODE((data_folder / HOLDER_FILE).stat().st_mode) == 0o600
        assert [cli(*command, "--data", data_folder) for command in commands] == direct
        cli("backup", tmp_path / "backup", "--data", data_folder)
        with pytest.raises(SlotstreamError, match=f"in use by process {process.pid}"):
            open_warehouse(data_folder, None, Settings(), write=True)

        large = "SELECT number, toString(cityHash64(number)) AS text FROM numbers(100001)"
        assert History(data_folder).sql(large)["number"].sum() == 5_000_050_000
        with pytest.raises(QueryError, match="late"):
            History(data_folder).sql("SELECT throwIf(number = 90000, 'late') FROM numbers(100000)")

        runs = generated_runs(900)
        (recording := tmp_path / "week.jsonl").write_text(jsonl(watch_events(runs)))
        cli("replay", recording, "--cluster", "week", "--data", data_folder)
        assert reported_sums(cli, "--cluster", "week", "--data", data_folder) == pytest.approx(
            plain_sums(runs)
        )

        direct[0] = cli(*commands[0], "--data", data_folder)

        reader = open_warehouse(data_folder, None, Settings())
        assert sum(row["number"] for row in reader.stream("SELECT * FROM numbers(100001)")) == 5_000_050_000
        with pytest.raises(QueryError, match="late"):
            reader.query("SELECT throwIf(number = 90000, 'late') FROM numbers(100000)")
        with pytest.raises(QueryError, match="not allowed"):
            reader.query("SELECT file({path:String})", {"path": str(tmp_path / "backup")})
        with pytest.raises(InvalidInputError, match="can only be read"):
            reader.execute("TRUNCATE TABLE ledger_marks")
        stranger = msgspec.structs.replace(find_holder(data_folder), secret="guess")
        with pytest.raises(UnreachableError, match="401"):
            RelayedWarehouse(stranger, WarehouseSettings()).query("SELECT 1")

        endless = reader.stream("SELECT number FROM system.numbers")
        next(endless)
        process.kill()
        with pytest.raises(UnreachableError):
            list(endless)
    assert cli(*commands[0], "--data", data_folder) == direct[0]
    assert find_holder(data_folder) is None
