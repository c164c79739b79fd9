"""Unpacks a release from Git, for the benchmarks and the upgrade test that compare with it."""

import compileall
import subprocess
import sys
from pathlib import Path

LAST_RELEASE = "63e120a"
CHECKOUT = Path(__file__).parents[1]


def unpack_release(folder: Path, commit: str = LAST_RELEASE) -> Path:
    """Write that commit's source into a new folder, and return the folder."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "streams", "schemas"], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def environment(source: Path) -> dict[str, str]:
    """Return the variables with which Python imports `streams` from `source`: a release's folder, or CHECKOUT.

    The source is compiled first, as an installation is, so that no measurement pays for that.
    """
    compileall.compile_dir(source / "streams", quiet=1)
    # Without PYTHONSAFEPATH, the working directory's version would be found first.
    variables = {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1"}
    locate = [sys.executable, "-c", "import streams; print(streams.__file__)"]
    found = subprocess.check_output(locate, env=variables, text=True).strip()
    if not Path(found).is_relative_to(source):
        raise RuntimeError(f"Python imports {found} instead of the source in {source}")
    return variables
