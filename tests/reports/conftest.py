import json

import pytest
import yaml


@pytest.fixture
def run(cli, warehouse, data_folder):
    return lambda *arguments, **options: cli(*arguments, "--data", data_folder, **options)


@pytest.fixture
def usage(run):
    """One figure of a report, by key, or by period and key."""

    def figures(*arguments, figure="gpuHours"):
        rows = json.loads(run("usage", *arguments, "-o", "json"))
        return {
            row["key"] if row["period"] == "total" else (row["period"], row["key"]): row[figure]
            for row in rows
        }

    return figures


@pytest.fixture
def billing(tmp_path):
    """The option that names a configuration file with this `billing` section."""

    def write(**section):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump({"billing": section}))
        return f"--config={path}"

    return write
