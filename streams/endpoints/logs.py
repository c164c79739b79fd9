"""Links to the logs of a job."""

from streams.endpoints.base import Parameters, endpoint
from streams.endpoints.reader import Reader
from streams.training.history import job_log_links
from streams.training.logs.links import LogLinks


class LogParameters(Parameters, kw_only=True):
    cluster: str
    job_uid: str


@endpoint("/api/v1/logs", "Links to the logs of a job's replicas", "scoped")
def logs(reader: Reader, params: LogParameters) -> LogLinks:
    return job_log_links(reader.warehouse, reader.settings, params.cluster, params.job_uid)
