import pytest

from tests.support.servers.availability import skip_if_unavailable
from tools.stack.cache import UnavailableError, cached, conda_programs, run_fetcher


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_fetches_once_and_keeps_nothing_of_a_failed_fetch():
    def fetch(folder):
        folder.mkdir()
        (folder / "server.jar").touch()
        run_fetcher([outcomes.pop(0)], "the server")

    outcomes = ["false", "true"]
    with pytest.raises(UnavailableError, match="could not fetch the server"):
        cached("server", ["*.jar"], fetch)
    assert cached("server", ["*.jar"], fetch) == cached("server", ["*.jar"], fetch)
    assert outcomes == []


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_server_that_cannot_be_had_skips_with_the_remedy_but_fails_in_ci(
    tmp_path, monkeypatch, ci, outcome
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="put micromamba, mamba or conda on PATH"), skip_if_unavailable():
        conda_programs("etcd", ["etcd"], ["etcd"])
