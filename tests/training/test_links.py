import json
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import pytest

from streams.errors import InvalidInputError
from streams.kube.gpu import GpuCatalog
from streams.settings import Settings
from streams.settings.training import POD_VARIABLES, TASK_VARIABLES
from streams.training import JobLogs, LinkSettings, LinkTemplate, get_logs
from streams.training.logs.links import MAX_LINKED_REPLICAS, job_links
from streams.training.replicas import Replica
from streams.training.summaries import summarize
from tests.support.training import job, kubeflow_pods

TUNE = {"name": "tune", "namespace": "ml", "creationTimestamp": "2026-03-01T09:00:00Z"}
NINE = 1772355600_000
NO_DASHBOARD, DASHBOARD = LinkSettings(), LinkSettings(dashboard_url="https://dash.example")
EVERY_PROVIDER = msgspec.convert(
    {
        "dashboardUrl": "https://dash.example/",
        "cloudWatch": {"region": "us-east-1", "logGroup": "/aws/eks app"},
        "googleCloud": {"project": "lab"},
        "loki": {"grafanaUrl": "https://grafana.example", "datasource": "logs"},
    },
    LinkSettings,
)
SEEN = Replica(
    job="tune",
    namespace="ml",
    pod="tune-worker-0",
    role="Worker",
    container="pytorch",
    uid="u-1",
    container_id="containerd://abc",
    node="n1",
    start=NINE + 500,
    end=NINE + 3600_500,
)


def own(uri, name="Own", **fields):
    return LinkTemplate(name, (uri,), **fields)


def summary_of(manifest):
    return summarize(manifest, GpuCatalog(Settings().gpus))


@pytest.mark.parametrize(
    ("arguments", "pods"),
    [
        (("pytorch", TUNE, True, 2, 9, 1, 1), ["master-0", "worker-0", "worker-1"]),
        (("mpi", TUNE, False, 1, 0, 0, 0), ["launcher", "worker-0"]),
        (
            ("tensorflow", TUNE, False, 1, 2, 1, 2),
            ["worker-0", "ps-0", "ps-1", "chief-0", "evaluator-0", "evaluator-1"],
        ),
        (("tensorflow", TUNE, True, 0, 0, 0, 0), ["master-0"]),
    ],
)
def test_every_role_gets_a_distinct_link_with_the_real_pod_name_and_the_jobs_start(arguments, pods):
    link = own("https://l.example/{{.podName}}?t={{ $PODUNIXSTARTTIME }}")
    logs = get_logs(*arguments, templates=[link], settings=NO_DASHBOARD)
    assert [(log.name, log.uri) for log in logs] == [
        (f"Own ({pod})", f"https://l.example/tune-{pod}?t={NINE // 1000}") for pod in pods
    ]


@pytest.mark.parametrize(
    "manifest",
    [
        job("pytorch", {"Worker": 2}, options={"elasticPolicy": {}}),
        job("pytorch", {"Master": 1, "Worker": 2}),
        job("tensorflow", {"Chief": 1, "Worker": 2, "PS": 2, "Evaluator": 1}),
        job("mpi", {"Launcher": 1, "Worker": 2}, mpi_version="v1"),
    ],
)
def test_links_name_exactly_the_pods_that_the_operator_will_make(manifest):
    """https://github.com/flyteorg/flyteplugins/pull/356"""
    links = job_links("tune", "default", summary_of(manifest), [], DASHBOARD).links
    assert sorted(link.pod for link in links) == sorted(
        pod["metadata"]["name"] for pod in kubeflow_pods(manifest)
    )


def test_an_elastic_job_has_no_link_to_a_master():
    """https://github.com/flyteorg/flyteplugins/pull/356"""
    workers = ["tune-worker-0", "tune-worker-1"]
    assert [log.pod for log in get_logs("pytorch", TUNE, False, 2, 0, 0, 0)] == workers
    assert [log.pod for log in get_logs("pytorch", TUNE, True, 2, 0, 0, 0)] == ["tune-master-0", *workers]


def test_a_link_that_needs_an_unknown_value_is_withheld_with_the_cause():
    """https://github.com/flyteorg/flyte/issues/3954"""
    named = "https://l.example/{{ .namespace }}/{{ .podName }}/{{ .containerName }}"
    templates = (own(named, "Named"), own(named + "-{{ .containerID }}", "Exact"))
    summary = summary_of(job("pytorch", {"Worker": 2}, logs=JobLogs(templates)))

    before = job_links("tune", "ml", summary, [], NO_DASHBOARD)
    assert [link.uri for link in before.links] == [
        f"https://l.example/ml/tune-worker-{i}/pytorch" for i in (0, 1)
    ]
    assert before.withheld == ["Exact: withheld where containerID is not known"]

    after = job_links("tune", "ml", summary, [SEEN], NO_DASHBOARD)
    assert (after.links[1].uri, after.withheld) == ("https://l.example/ml/tune-worker-0/pytorch-abc", [])


def test_every_variable_is_filled_and_escaped():
    awkward = 'a b&c=d/#{{ .podName }}"<ü>%41'
    names = (*POD_VARIABLES, *TASK_VARIABLES, "taskConfig.port")
    link = own("https://l.example/a b?" + "&".join(f"{name}={{{{ .{name} }}}}" for name in names))
    context = dict.fromkeys((*TASK_VARIABLES, "taskConfig.port"), awkward)
    summary = summary_of(job("pytorch", {"Worker": 1}, logs=JobLogs((link,), context)))

    [log] = job_links("tune", "ml", summary, [SEEN], NO_DASHBOARD).links

    assert not set(log.uri) & set(' {}"<>#ü')
    assert {name: value for name, [value] in parse_qs(urlsplit(log.uri).query).items()} == context | {
        "podName": "tune-worker-0",
        "podUID": "u-1",
        "namespace": "ml",
        "containerName": "pytorch",
        "containerID": "abc",
        "hostname": "tune-worker-0",
        "nodeName": "n1",
        "logName": "worker-0",
        "jobName": "tune",
        "role": "worker",
        "podRFC3339StartTime": "2026-03-01T09:00:00Z",
        "podRFC3339FinishTime": "2026-03-01T10:00:01Z",
        "podUnixStartTime": "1772355600",
        "podUnixFinishTime": "1772359201",
    }


def test_built_in_providers_point_at_the_pod_and_its_time():
    dashboard, cloud_watch, google, loki = job_links("tune", "ml", None, [SEEN], EVERY_PROVIDER).links

    assert dashboard.uri == "https://dash.example/#/log/ml/tune-worker-0/pod?namespace=ml&container=pytorch"
    assert cloud_watch.uri == (
        "https://console.aws.amazon.com/cloudwatch/home?region=us-east-1#logsV2:log-groups/log-group/"
        "$252Faws$252Feks$2520app$3FlogStreamNameFilter$3Dtune-worker-0_ml_pytorch"
    )
    assert 'resource.labels.pod_name="tune-worker-0";startTime=2026-03-01T08:59:00.500Z' in unquote(
        google.uri
    )
    assert unquote(google.uri).endswith("endTime=2026-03-01T10:01:00.500Z?project=lab")
    [pane] = json.loads(parse_qs(urlsplit(loki.uri).query)["panes"][0]).values()
    assert pane["queries"][0]["expr"] == '{namespace="ml", pod="tune-worker-0"}'
    assert pane["range"] == {"from": str(SEEN.start - 60_000), "to": str(SEEN.end + 60_000)}


def test_a_launcher_whose_pod_name_is_random_is_not_guessed():
    by_name = [own("https://l.example/{{ .podName }}")]
    logs = get_logs(
        "mpi", TUNE, False, 0, 0, 0, 0, templates=by_name, settings=EVERY_PROVIDER, mpi_version="v2beta1"
    )
    dashboard, cloud_watch, google, loki = (unquote(log.uri) for log in logs)
    assert "/tune-launcher/job?" in dashboard
    assert cloud_watch.endswith("$3Dtune-launcher")
    assert 'pod_name:"tune-launcher"' in google
    assert r"pod=~\"tune-launcher-.+\"" in loki


def test_a_recreated_pod_gets_its_own_link_and_finished_ones_can_hide():
    again = Replica(
        job="tune", namespace="ml", pod=SEEN.pod, role="Worker", container="pytorch", start=SEEN.end
    )
    settings = LinkSettings(
        "https://dash.example", templates=(own("https://l.example/live", "Live", hide_once_finished=True),)
    )
    assert [link.name for link in job_links("tune", "ml", None, [again, SEEN], settings).links] == [
        "Kubernetes Logs (worker-0)",
        "Kubernetes Logs (worker-0) #2",
        "Live (worker-0)",
    ]


@pytest.mark.parametrize(
    ("uri", "rule"),
    [
        ("javascript:alert(1)", "must begin with http"),
        ("{{ .taskID }}", "must begin with http"),
        ("https://l.example/{{ .podNme }}", "'podNme' is not a link variable"),
        ("https://l.example/{{ podName }}", "write a variable as"),
    ],
)
def test_a_bad_template_is_refused_and_on_a_job_made_by_hand_is_ignored(uri, rule):
    with pytest.raises(InvalidInputError, match=rule):
        own(uri)
    manifest = job("pytorch", {"Worker": 1})
    logs = {"templates": [{"displayName": "Own", "templateUris": [uri]}]}
    manifest["metadata"]["annotations"]["slotstream/logs"] = json.dumps(logs)
    found = job_links("tune", "ml", summary_of(manifest), [], DASHBOARD)
    assert [link.name for link in found.links] == ["Kubernetes Logs (worker-0)"]
    assert rule in found.withheld[0]


def test_by_default_there_is_no_link_and_a_hint():
    found = job_links("tune", "ml", summary_of(job("pytorch", {"Worker": 1})), [], LinkSettings())
    assert found.links == []
    assert "`training.links`" in found.withheld[0]


def test_an_absurd_count_gives_a_bounded_answer():
    manifest = job("pytorch", {"Worker": 1})
    manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 2**31 - 1
    found = job_links("tune", "ml", summary_of(manifest), [], DASHBOARD)
    assert (len(found.links), found.withheld) == (
        MAX_LINKED_REPLICAS,
        ["only the first 5,000 replicas have links"],
    )
