"""Runs `slotstream simulate` on the public traces, as a process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def traces() -> Path:
    """Ends the benchmark, without failing, where the traces have not been downloaded."""
    folder = os.environ.get("SLOTSTREAM_TEST_DATA")
    if not folder:
        print("Skipped: set SLOTSTREAM_TEST_DATA to the folder that docs/contributing.md describes.")
        sys.exit()
    return Path(folder) / "traces"


def simulate(*arguments: object) -> dict[str, Any]:
    """The figures of one run, with its CPU time as `seconds`."""
    before = os.times()
    command = [sys.executable, "-m", "streams", "simulate", *map(str, arguments), "-o", "json"]
    (result,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return {**result, "seconds": used}
