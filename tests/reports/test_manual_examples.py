"""The examples in docs/sql.md and docs/accounting.md work as printed."""

import json
import re
from pathlib import Path

from streams.messages.events import Started, Submitted
from streams.warehouse.queries.clusters import VIEW_COLUMNS
from tests.support.warehouse import job_event, node_change, worked_example

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_recipes_give_the_right_answers(run, warehouse, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("".join(blocks("accounting.md", "yaml") + blocks("sql.md", "yaml")))
    run("billing", "apply", "--config", config)
    records = worked_example()
    records[0].model = "NVIDIA-A100-SXM4-80GB"
    warehouse.store(
        [*records, node_change("n1", 0, unhealthy_gpus=1)],
        [job_event(Submitted, "train", 0), job_event(Started, "train", 90_000, submitted=30_000)],
    )
    answers = [
        [list(row.values()) for row in json.loads(run("sql", recipe, "-o", "json"))]
        for recipe in blocks("sql.md", "sql")
    ]
    assert answers == [
        [["2024-01-01", "alice", 4], ["2024-01-01", "bob", 0.5], ["2024-02-01", "alice", 48]],
        [["", None, 0.5], ["vision", 38.4, 36]],
        [["nlp", 52], ["prod", 16]],
        [["alice", "A", 4]],
        [["default", 7]],
        [["train", 60]],
        [["slotstream.job.submitted"], ["slotstream.job.started"]],
    ]


def test_every_view_is_documented(warehouse):
    page = (DOCS / "sql.md").read_text(encoding="utf-8")
    assert [row["view"] for row in warehouse.query(VIEW_COLUMNS) if f"`{row['view']}`" not in page] == []
