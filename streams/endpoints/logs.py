"""Links to the logs of a job."""

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import logs as questions
from streams.questions.logs import LogParameters
from streams.training.history import job_log_links
from streams.training.logs.links import LogLinks


@endpoint(questions.logs, "Links to the logs of a job's replicas", "scoped")
def logs(reader: Reader, params: LogParameters) -> LogLinks:
    return job_log_links(reader.warehouse, reader.settings, params.cluster, params.job_uid)
