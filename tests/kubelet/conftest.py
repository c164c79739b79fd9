import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers.availability import skip_if_unavailable
from tools.stack.cache import UnavailableError
from tools.stack.control_plane import kubernetes_programs
from tools.stack.node.confinement import confined
from tools.stack.node.programs import runtime_programs


@pytest.fixture(scope="session")
def run_confined(tmp_path_factory):
    """Runs a module that starts a kubelet, and returns the folder with its evidence."""

    def run(module):
        folder = tmp_path_factory.mktemp("kubelet")
        try:
            command = confined([sys.executable, "-m", module, folder])
        except UnavailableError as error:
            pytest.skip(str(error))
        with skip_if_unavailable():
            # There is no network inside.
            kubernetes_programs()
            runtime_programs()
        subprocess.run(command, check=True, timeout=280, cwd=Path(__file__).parents[2])
        return folder

    return run
