import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from streams.cli import slotstream

pytest_plugins = [
    "tests.support.servers.kafka",
    "tests.support.servers.kubernetes",
    "tests.support.warehouse",
]


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test may reach the developer's own cluster, data or settings."""
    home = tmp_path_factory.mktemp("config")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SLOTSTREAM_", "KUBERNETES_")) and not name.startswith("SLOTSTREAM_TEST_"):
                patch.delenv(name)
        patch.setenv("KUBECONFIG", str(home / "no-kubeconfig"))
        patch.setenv("XDG_CONFIG_HOME", str(home))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """A folder with the public traces and CRDs that docs/contributing.md lists."""
    folder = os.environ.get("SLOTSTREAM_TEST_DATA")
    if not folder:
        pytest.skip("set SLOTSTREAM_TEST_DATA to a folder with the public traces and CRDs")
    return Path(folder)


@pytest.fixture
def cli():
    """Run a command in this process and return its standard output. Errors are raised."""

    def run(*arguments, stdin=None):
        result = CliRunner().invoke(
            slotstream,
            [str(each) for each in arguments],
            input=stdin,
            standalone_mode=False,
            catch_exceptions=False,
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log text that is not valid Unicode, which could not be sent between test processes."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture
def rollup_for_any_size(monkeypatch):
    monkeypatch.setattr("streams.warehouse.queries.rollup._LEAST_ROWS", 0)
