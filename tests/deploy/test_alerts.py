import json
import re
import shutil
import subprocess

import pytest
import yaml
from prometheus_client import REGISTRY

from streams.connector.metrics import ConnectorMetrics
from streams.pipeline import metrics as instruments
from streams.runtime import reloader
from tests.support.servers.availability import skip_if_unavailable
from tests.support.servers.helm import CHART, of_kind, rendered
from tools.stack import programs
from tools.stack.processes import Process

FILE = CHART / "files" / "alerts.yaml"
RULES = yaml.safe_load(FILE.read_text())["groups"][0]["rules"]
# One sample a minute for 20 minutes: each series while all is well, and when its alert should fire.
CASES = {
    "SlotstreamDown": ('up{job="slotstream"}', "1x20", "0x20"),
    "SlotstreamNoConnector": ('slotstream_connector_term{pod="a"}', "7x20", "0x20"),
    "SlotstreamWatchBehind": ('slotstream_connector_healthy_timestamp_seconds{pod="a"}', "0+60x20", "60x20"),
    "SlotstreamEngineBehind": ('slotstream_stream_time_seconds{cluster="c"}', "0+60x20", "60x20"),
    "SlotstreamLag": ('slotstream_lag_records{topic="t"}', "50x20", "20000x20"),
    "SlotstreamServiceUnreachable": ('slotstream_retries_total{service="kafka"}', "0x15 3x5", "0+6x20"),
    "SlotstreamHistoryBehind": ("slotstream_outbox_batches", "1x20", "0+60x20"),
    "SlotstreamFramesLost": ("slotstream_lost_frames_total", "0x20", "0x10 4x10"),
    "SlotstreamDeadLetters": ('slotstream_dead_letters_total{cluster="c"}', "0x20", "_x10 1x10"),
    "SlotstreamBindsRefused": ('slotstream_connector_binds_total{result="refused"}', "0x15 1x5", "0+1x20"),
    "SlotstreamSlowCycles": ('slotstream_cycle_seconds_bucket{le="2.5"}', "0+60x20", "0+30x20"),
    "SlotstreamConfigRefused": ("slotstream_config_refused", "0x19 1", "0x10 1x10"),
}
ALWAYS = {
    'slotstream_connector_term{pod="standby"}': "0x20",
    'slotstream_connector_healthy_timestamp_seconds{pod="standby"}': "0x20",
    'slotstream_connector_binds_total{result="bound"}': "0+60x20",
    'slotstream_cycle_seconds_bucket{le="10"}': "0+60x20",
    'slotstream_cycle_seconds_bucket{le="+Inf"}': "0+60x20",
}


def test_the_rules_use_metrics_that_exist():
    assert instruments.LAG and reloader.REFUSED
    families = [*REGISTRY.collect(), *ConnectorMetrics().registry.collect()]
    suffixes = {"counter": "_total", "histogram": "_bucket"}
    exported = {family.name + suffixes.get(family.type, "") for family in families}
    used = {name for rule in RULES for name in re.findall(r"slotstream_\w+", rule["expr"])}
    assert used
    assert used <= exported


def test_prometheus_loads_the_rules(tmp_path):
    config = tmp_path / "prometheus.json"
    config.write_text(json.dumps({"rule_files": [str(FILE)]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}", "--web.listen-address=127.0.0.1:0"]
    with skip_if_unavailable():
        command = [programs.prometheus(), *flags]
    # With a rule that does not parse, it exits instead.
    with Process("prometheus", command, tmp_path) as server:
        assert server.wait_until(lambda: "Server is ready" in server.log.read_text())


@pytest.mark.skipif(not shutil.which("promtool"), reason="put promtool on PATH; Debian's prometheus has it")
def test_each_alert_fires_for_its_fault_alone(tmp_path):
    assert [rule["alert"] for rule in RULES] == list(CASES)

    def scenario(fault):
        series = ALWAYS | {
            name: bad if alert == fault else good for alert, (name, good, bad) in CASES.items()
        }
        firing = [{"labels": f'{{alertname="{fault}"}}', "value": 1}] if fault else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": firing}],
        }

    tests = tmp_path / "tests.json"
    tests.write_text(
        json.dumps({"rule_files": [str(FILE)], "tests": [scenario(each) for each in (None, *CASES)]})
    )
    done = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_chart_ships_the_rules_and_scrapes_with_the_token():
    objects = rendered(monitoring={"enabled": True, "labels": {"release": "prometheus"}})
    [rules], [monitor], [secret] = (
        of_kind(objects, kind) for kind in ("PrometheusRule", "PodMonitor", "Secret")
    )
    assert rules["spec"]["groups"][0]["rules"] == RULES
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"] == {"name": secret["metadata"]["name"], "key": "token"}
