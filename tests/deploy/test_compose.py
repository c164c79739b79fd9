"""No Docker engine is needed: Compose reads the files, and they are held against the product."""

import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streams.cli import slotstream
from streams.settings import Settings
from streams.yamlfile import read_yaml
from tests.support.servers.availability import skip_if_unavailable
from tools.stack import programs

ROOT = Path(__file__).parents[2]
DEMO = ["docker-compose.yml"]
CLUSTER = [*DEMO, "deploy/compose/cluster.yml"]
CHOSEN = {
    "KUBECONFIG": "/home/ann/kubeconfig",
    "SLOTSTREAM_HTTP_TOKEN": "token",
    "SLOTSTREAM_CLICKHOUSE_PASSWORD": "writer",
    "GRAFANA_CLICKHOUSE_PASSWORD": "reader",
    "GRAFANA_ADMIN_PASSWORD": "admin",
}


def compose(files, variables):
    with skip_if_unavailable():
        command = [programs.docker_compose(), "--env-file=/dev/null", *(f"--file={file}" for file in files)]
    return subprocess.run(
        [*command, "config", "--format=json"], cwd=ROOT, env=variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module", params=[(DEMO, {}), (CLUSTER, CHOSEN)], ids=["demo", "cluster"])
def services(request):
    done = compose(*request.param)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_ports_are_on_loopback_and_servers_have_health_checks_and_volumes(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    for each in services.values():
        assert each["restart"] == "no" or (
            each["healthcheck"]["test"] and not each["healthcheck"].get("disable")
        )
        assert all(
            Path(mount["source"]).exists() for mount in each.get("volumes", ()) if mount["type"] == "bind"
        )
    for name in ("kafka", "clickhouse", "grafana"):
        assert any(mount["type"] == "volume" for mount in services[name]["volumes"])


def test_slotstream_understands_its_commands_and_reaches_the_servers(services, monkeypatch):
    for name in ("source", "worker", "sink"):
        verb, *arguments = services[name]["command"]
        for variable, value in services[name]["environment"].items():
            monkeypatch.setenv(variable, value)
        options = slotstream.get_command(None, verb).make_context(verb, arguments).params
        assert (
            f"//{services['clickhouse']['environment']['CLICKHOUSE_USER']}@clickhouse:"
            in options["clickhouse"]
        )
        if verb == "run":
            assert f"://{options['kafka']}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        password = services[name]["environment"]["SLOTSTREAM_CLICKHOUSE_PASSWORD"]
        assert password == services["clickhouse"]["environment"]["CLICKHOUSE_PASSWORD"]
    assert read_yaml(ROOT / "deploy/compose/config.yaml", Settings).log.format == "json"


def test_grafana_has_what_its_provisioning_asks_for(services):
    grafana, variables = services["grafana"], services["grafana"]["environment"]
    provisioning = "".join(
        path.read_text() for path in (ROOT / "deploy/grafana/provisioning").glob("*/*.yaml")
    )
    assert set(re.findall(r"\$([A-Z_]+)", provisioning)) <= set(variables)
    mounts = {mount["target"]: Path(mount["source"]) for mount in grafana["volumes"]}
    home = Path(variables["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert f"path: {home.parent}" in provisioning
    assert (mounts[str(home.parent)] / home.name).is_file()
    users = ElementTree.parse(ROOT / "deploy/compose/grafana-user.xml")
    password = users.find(f"users/{variables['CLICKHOUSE_USER']}/password").get("from_env")
    assert services["clickhouse"]["environment"][password] == variables["CLICKHOUSE_PASSWORD"]


@pytest.mark.parametrize("missing", CHOSEN)
def test_a_real_cluster_is_not_watched_with_the_demos_passwords(missing):
    done = compose(CLUSTER, {name: value for name, value in CHOSEN.items() if name != missing})
    assert done.returncode
    assert missing in done.stderr
