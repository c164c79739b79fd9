"""Which Python `make` picks. The interpreters are scripts that have this one claim another version."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

CHECKOUT = Path(__file__).parents[2]
MAKE = shutil.which("make")
pytestmark = pytest.mark.skipif(MAKE is None, reason="make is not installed")


def make_install(folder, **minor_versions):
    for name, minor in minor_versions.items():
        claim = f"import sys; sys.version_info = (3, {minor}, 0); exec(sys.argv[1])"
        script = folder / name.replace("_", ".")
        script.write_text(
            f'#!/bin/sh\n[ "$1" = -c ] && exec {sys.executable} -c "{claim}" "$2"\necho "picked 3.{minor}"; exit 1\n'
        )
        script.chmod(0o755)
    command = [MAKE, "install", f"VENV={folder}/venv"]
    done = subprocess.run(command, cwd=CHECKOUT, env={"PATH": str(folder)}, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("minor", [10, 11, 14, 15])
def test_make_and_pip_accept_the_same_versions(tmp_path, minor):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    supported = f"3.{minor}.0" in SpecifierSet(project["requires-python"])
    assert supported == (minor in (11, 14))
    assert (f"picked 3.{minor}" if supported else "needs Python 3.11 to 3.14") in make_install(
        tmp_path, python3=minor
    )


def test_make_passes_over_a_default_that_is_too_new(tmp_path):
    assert "picked 3.12" in make_install(tmp_path, python3=15, python3_12=12)
