"""Training jobs and their log links."""

import re
from typing import Annotated

import msgspec

from streams.errors import InvalidInputError
from streams.settings.section import Section

LINK_VARIABLE = re.compile(r"\{\{\s*[.$]([A-Za-z0-9_.]+)\s*\}\}")
POD_VARIABLES = (
    *("podName", "podUID", "namespace", "containerName", "containerID", "hostname", "nodeName", "logName"),
    *("podRFC3339StartTime", "podRFC3339FinishTime", "podUnixStartTime", "podUnixFinishTime"),
    *("jobName", "role"),
)
TASK_VARIABLES = (
    *("taskID", "taskVersion", "taskProject", "taskDomain", "taskOrg", "taskRetryAttempt", "generatedName"),
    *("executionName", "executionProject", "executionDomain", "executionOrg", "nodeID"),
    *("runName", "actionName", "agentID", "connectorID"),
)
_KNOWN = frozenset(name.lower() for name in (*POD_VARIABLES, *TASK_VARIABLES))

# Links end up in a web page, where any other scheme could run code.
WebAddress = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^https?://[^\s{}\"<>]+\Z", description="a URL that begins with http:// or https://"
    ),
]


def is_link_variable(name: str) -> bool:
    return name.lower() in _KNOWN or name.lower().startswith("taskconfig.")


class LinkTemplate(Section, frozen=True):
    """Links of one's own. Variables are written `{{ .podName }}` or `{{ $podName }}`, in any case."""

    display_name: str
    template_uris: tuple[str, ...]
    hide_once_finished: bool = False

    def __post_init__(self) -> None:
        for uri in self.template_uris:
            if not uri.startswith(("http://", "https://")):
                raise InvalidInputError(f"the link {uri[:60]!r} must begin with http:// or https://")
        for text in (self.display_name, *self.template_uris):
            for name in LINK_VARIABLE.findall(text):
                if not is_link_variable(name):
                    raise InvalidInputError(f"{name!r} is not a link variable; docs/training.md lists them")
            if "{{" in LINK_VARIABLE.sub(" ", text):
                raise InvalidInputError(f"{text[:60]!r}: write a variable as {{{{ .podName }}}}")


class CloudWatchLinks(Section, frozen=True):
    region: str
    log_group: str


class GoogleCloudLinks(Section, frozen=True):
    project: str


class LokiLinks(Section, frozen=True):
    grafana_url: WebAddress
    datasource: str = "loki"
    """The data source's UID."""


class LinkSettings(Section, frozen=True):
    dashboard_url: WebAddress | None = None
    """The Kubernetes dashboard."""
    cloud_watch: CloudWatchLinks | None = None
    google_cloud: GoogleCloudLinks | None = None
    loki: LokiLinks | None = None
    templates: tuple[LinkTemplate, ...] = ()


class TrainingSettings(Section, frozen=True):
    scheduler_name: str = "slotstream"
    """For the pods of generated jobs."""
    links: LinkSettings = LinkSettings()
