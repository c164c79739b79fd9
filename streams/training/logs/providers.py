"""The built-in log links."""

import json
from collections.abc import Iterator
from urllib.parse import quote, urlencode

from streams.settings.training import CloudWatchLinks, GoogleCloudLinks, LinkSettings, LokiLinks
from streams.timestamps import MINUTE, format_time
from streams.training.replicas import Replica

# Lines are stamped by other clocks than the API server's, and some arrive after the pod's end.
_MARGIN = MINUTE


def built_in_links(replica: Replica, settings: LinkSettings) -> Iterator[tuple[str, str]]:
    """Each configured provider's name and link."""
    if settings.dashboard_url:
        yield "Kubernetes Logs", _dashboard(replica, settings.dashboard_url)
    if settings.cloud_watch:
        yield "CloudWatch Logs", _cloud_watch(replica, settings.cloud_watch)
    if settings.google_cloud:
        yield "Google Cloud Logs", _google_cloud(replica, settings.google_cloud)
    if settings.loki:
        yield "Loki Logs", _loki(replica, settings.loki)


def escape(value: str) -> str:
    return quote(value, safe="")


def _dashboard(replica: Replica, url: str) -> str:
    path = f"{escape(replica.namespace)}/{escape(replica.pod)}/{'pod' if replica.exact_name else 'job'}"
    query = {"namespace": replica.namespace, "container": replica.container}
    return f"{url.rstrip('/')}/#/log/{path}?{urlencode({key: each for key, each in query.items() if each})}"


def _cloud_watch(replica: Replica, settings: CloudWatchLinks) -> str:
    # Streams are named after the node's log file, <pod>_<namespace>_<container>-<id>.log.
    stream = f"{replica.pod}_{replica.namespace}_{replica.container}" if replica.exact_name else replica.pod
    # The console escapes its fragment a second time, with $ for %.
    route = escape(f"{escape(settings.log_group)}?logStreamNameFilter={escape(stream)}").replace("%", "$")
    home = f"https://console.aws.amazon.com/cloudwatch/home?region={escape(settings.region)}"
    return f"{home}#logsV2:log-groups/log-group/{route}"


def _google_cloud(replica: Replica, settings: GoogleCloudLinks) -> str:
    terms = [
        'resource.type="k8s_container"',
        f"resource.labels.namespace_name={json.dumps(replica.namespace)}",
        f"resource.labels.pod_name{'=' if replica.exact_name else ':'}{json.dumps(replica.pod)}",
    ]
    parameters = {"query": "\n".join(terms)}
    if replica.start is not None:
        parameters["startTime"] = format_time(replica.start - _MARGIN)
    if replica.end is not None:
        parameters["endTime"] = format_time(replica.end + _MARGIN)
    matrix = "".join(f";{key}={escape(value)}" for key, value in parameters.items())
    return f"https://console.cloud.google.com/logs/query{matrix}?project={escape(settings.project)}"


def _loki(replica: Replica, settings: LokiLinks) -> str:
    pod = f"={json.dumps(replica.pod)}" if replica.exact_name else f"=~{json.dumps(replica.pod + '-.+')}"
    query = {
        "refId": "A",
        "datasource": {"type": "loki", "uid": settings.datasource},
        "expr": f"{{namespace={json.dumps(replica.namespace)}, pod{pod}}}",
    }
    period = {
        "from": "now-1h" if replica.start is None else str(replica.start - _MARGIN),
        "to": "now" if replica.end is None else str(replica.end + _MARGIN),
    }
    pane = {"datasource": settings.datasource, "queries": [query], "range": period}
    panes = escape(json.dumps({"logs": pane}, separators=(",", ":")))
    return f"{settings.grafana_url.rstrip('/')}/explore?schemaVersion=1&panes={panes}"
