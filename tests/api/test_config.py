import json
import logging
import socket

import msgspec
import pytest
import yaml
from click import UsageError

from streams import logs
from streams.api import Config, LogConfig
from streams.errors import SlotstreamError, UnreachableError
from streams.settings import Settings
from streams.settings.log import LogSettings
from tests.support.servers.http import running_server

PATH = "/api/v1/master/config"
log = logging.getLogger("streams.test")


@pytest.fixture(autouse=True)
def configured_logs():
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    logs.configure_logging(LogSettings())
    yield
    logs.configure_logging(LogSettings())
    logging.captureWarnings(False)
    logging.getLogger("streams").setLevel(logging.NOTSET)
    root.handlers = handlers
    root.setLevel(level)


def patch(server, paths, **fields):
    config = msgspec.to_builtins(Config(LogConfig(**fields)))
    return server.ask(PATH, method="PATCH", body={"config": config, "fieldMask": paths})


def test_a_patch_changes_what_is_logged_and_only_what_its_mask_names(capsys):
    def logged():
        capsys.readouterr()
        log.debug("detail")
        return "".join(line for line in capsys.readouterr().err.splitlines() if "detail" in line)

    with running_server() as server:
        assert patch(server, {"paths": []}, level="LOG_LEVEL_DEBUG").json() == {}
        assert logged() == ""
        patch(server, {"paths": ["log.level"]}, level="LOG_LEVEL_DEBUG", color=True)
        assert "DEBUG   streams.test: detail" in logged()
        patch(server, "log.color", level=5, color=True)
        assert "\x1b[36mDEBUG" in logged()
        patch(server, "log.level,log.color", level=1)
        assert "DEBUG   streams.test: detail" in logged()
        assert server.get(PATH)["config"]["log"] == {"level": "trace", "color": False, "format": "text"}


def test_a_bad_patch_is_refused_whole():
    with running_server() as server:
        answers = [
            patch(server, {"paths": ["log.level", "http.listen"]}, level="LOG_LEVEL_DEBUG"),
            patch(server, {"paths": ["log.color", "log.level"]}),
            patch(server, "log.level", level="LOG_LEVEL_LOUD"),
            patch(server, "log.color", color="off"),
            *(
                server.ask(PATH, method="PATCH", body=body)
                for body in (b"", b"\xff", '{"config":{"x":' + "[" * 10**5)
            ),
        ]
        assert {(each.status, each.json()["error"]["code"]) for each in answers} == {(400, 3)}
        assert server.ask(PATH, method="PATCH", body=b" " * (2**20 + 1)).status == 413
    assert logs.log_settings() == LogSettings()


def test_a_password_in_a_url_is_not_shown():
    links = {"dashboardUrl": "https://admin:hunter2@dash.example/?token=hunter3&theme=dark"}
    with running_server(settings=msgspec.convert({"training": {"links": links}}, Settings)) as server:
        shown = server.ask(PATH).text
    assert "dash.example" in shown
    assert "hunter" not in shown


def test_the_commands_find_the_process_by_its_folder(cli, warehouse, data_folder, monkeypatch):
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "only-the-server-has-it")
    with running_server(warehouse) as server:
        monkeypatch.delenv("SLOTSTREAM_HTTP_TOKEN")
        cli("config", "set", "--log.level", "ERROR", "--log.color", "off", "--data", data_folder)
        shown = yaml.safe_load(cli("config", "show", "--data", data_folder))
        assert (shown["log"]["level"], shown["log"]["color"]) == ("error", False)

        with pytest.raises(SlotstreamError, match="set SLOTSTREAM_HTTP_TOKEN"):
            cli("config", "show", "--server", server.url)
        monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "only-the-server-has-it")
        assert json.loads(cli("config", "show", "--server", server.url, "--json")) == shown
    with pytest.raises(UnreachableError, match="no running process holds"):
        cli("config", "show", "--data", data_folder)


def test_the_commands_name_their_mistakes(cli):
    with pytest.raises(UsageError, match="nothing to set"):
        cli("config", "set")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(UnreachableError, match="no process answers"):
            cli("config", "show", "--server", f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_name_cannot_forge_an_entry_or_steer_the_terminal(capsys, form):
    logs.configure_logging(LogSettings(format=form))
    name = "pod\n2026-03-01T00:00:00Z ERROR forged\x1b[2J\x9b\udc80"
    log.warning("cannot read %s", name)
    [line] = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert json.loads(line)["message"] == f"cannot read {name}" if form == "json" else "pod\\n2026" in line


def test_libraries_never_log_their_requests(capsys):
    logs.set_level("trace")
    logging.getLogger("kubernetes").debug("Authorization: Bearer secret")
    assert capsys.readouterr().err == ""
