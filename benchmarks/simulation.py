"""Runs `slotstream simulate` on the public traces, as a process."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def traces() -> Path:
    """Ends the benchmark, without failing, where the traces have not been downloaded."""
    folder = os.environ.get("SLOTSTREAM_TEST_DATA")
    if not folder:
        print("Skipped: set SLOTSTREAM_TEST_DATA to the folder that docs/contributing.md describes.")
        sys.exit()
    return Path(folder) / "traces"


def simulate(*arguments: object, variables: Mapping[str, str] = {}) -> dict[str, Any]:
    """The figures of one run, with its CPU time as `seconds`."""
    (result,), seconds = simulate_several(*arguments, variables=variables)
    return {**result, "seconds": seconds}


def simulate_several(
    *arguments: object, variables: Mapping[str, str] = {}
) -> tuple[list[dict[str, Any]], float]:
    """The figures of each run of one command, and its CPU time. `variables` are added to its environment."""
    before = os.times()
    command = [sys.executable, "-m", "streams", "simulate", *map(str, arguments), "-o", "json"]
    results = json.loads(subprocess.check_output(command, env={**os.environ, **variables}))
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return results, used
