import csv
import json

import pytest


@pytest.fixture
def simulate(cli, tmp_path):
    """Gives the results and the placements."""

    def run(trace, *arguments):
        if trace != "history":
            (tmp_path / "trace.csv").write_text(trace)
            trace = tmp_path / "trace.csv"
        out = tmp_path / "placements.csv"
        text = cli("simulate", "--trace", trace, *arguments, "--placements", out, "-o", "json")
        with out.open() as file:
            return json.loads(text), list(csv.DictReader(file))

    return run
