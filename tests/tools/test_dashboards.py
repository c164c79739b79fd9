from collections import Counter

import pytest
import yaml

from streams.messages import events
from streams.messages.records import DeadLetter, Gap
from streams.timestamps import LATEST
from tests.support.grafana import BOARDS, Viewer
from tests.support.job_history import Job, on
from tests.support.warehouse import allocation, mark, node_change
from tools.dashboards.boards import FOLDER, rendered


def test_the_files_are_current_and_use_the_provisioned_source():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == rendered(), (
        "run python -m tools.dashboards"
    )
    [source] = yaml.safe_load((FOLDER / "../provisioning/datasources/slotstream.yaml").read_text())[
        "datasources"
    ]
    for board in BOARDS.values():
        for user in (*board["panels"], *board["templating"]["list"]):
            assert user["datasource"] == {"type": source["type"], "uid": source["uid"]}


def test_picking_the_unlabelled_use_does_not_pick_everything(warehouse):
    """https://github.com/grafana/clickhouse-datasource/issues/947"""
    labelled = allocation("a", on("00:00"), on("10:00"), labels=["team=vision"])
    warehouse.store([labelled, allocation("b", on("00:00"), on("03:00")), mark(on("12:00"))])

    def hours(**picks):
        return Viewer(warehouse, "usage", on("00:00"), on("12:00"), **picks).panel("Totals")[0]["GPU-hours"]

    assert (hours(label_value=["(none)"]), hours(label_value=["vision"]), hours()) == (3, 10, 13)


def test_odd_names_pick_their_own_use_and_no_other(warehouse):
    names = ["o'brien", "back\\", "\\') OR 1=1 --", "a,b=c", "$__fromTime_ms", "${user}", "all", "<b>名</b>"]
    held = [
        allocation(
            f"u{gpus}", on("00:00"), on("01:00"), gpus, user=name, pool=name, labels=[f"it's\\={name}"]
        )
        for gpus, name in enumerate(names, start=1)
    ]
    warehouse.store([*held, mark(on("12:00"))])
    for gpus, name in enumerate(names, start=1):
        variable = ("user", "pool", "label_value")[gpus % 3]
        viewer = Viewer(warehouse, "usage", on("00:00"), on("12:00"), **{variable: [name]})
        assert [(row["series"], row["value"]) for row in viewer.panel("GPU-hours by label")] == [(name, gpus)]


def test_capacity_is_clipped_and_split_by_how_the_free_gpus_lie(warehouse):
    nodes = [node_change(name, on("00:00")) for name in ("n1", "n2")]
    cordon = node_change("n2", on("02:00"), schedulable=False)
    warehouse.store([*nodes, cordon, allocation("a", on("01:30"), gpus=6), mark(on("02:30"))])
    viewer = Viewer(warehouse, "capacity", on("00:30"), on("05:00"))

    assert viewer.panel("GPU-hours") == [{"Capacity": 32, "Usable": 28, "Allocated": 6, "Allocated %": 18.75}]
    assert [row["value"] for row in viewer.panel("GPUs") if row["series"] == "allocated"] == [0, 3, 6]
    free = Counter({(row["time"][11:16], row["series"]): row["value"] for row in viewer.panel("Free GPUs")})
    assert +free == {
        ("00:30", "on empty nodes"): 16,
        ("01:00", "on empty nodes"): 16,
        ("02:00", "on partly used nodes"): 2,
    }
    assert viewer.panel("Room by pool")[0]["Most on one node"] == 2


def test_the_health_board_shows_each_kind_of_trouble(warehouse):
    refused = Job("train").event(
        events.BindFailed, "09:00", events.FailedDecision, placements=[], message="no"
    )
    records = [
        Gap(cluster="test", start=on("10:00"), end=on("10:30")),
        allocation("lost", on("09:00"), on("10:00"), 4, estimated=True),
        DeadLetter(cluster="test", place="line 3", cause="not JSON"),
        mark(on("12:00"), live=True),
    ]
    warehouse.store(records, [refused])
    panels = Viewer(warehouse, "health", on("00:00"), LATEST - 1).panels()
    assert list(panels["In the range"][0].values()) == [0.5, 4, 1, 1]
    assert all(panels.values())


@pytest.mark.parametrize("board", sorted(BOARDS))
def test_an_empty_history_is_no_error(warehouse, board):
    panels = Viewer(warehouse, board, on("00:00"), on("12:00")).panels()
    assert not any(value for rows in panels.values() for row in rows for value in row.values())
