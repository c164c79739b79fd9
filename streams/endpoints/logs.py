"""A training job as the history has it, and links to its logs."""

from streams.answers.jobs import split_job_name
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import logs as questions
from streams.questions.logs import JobName, LogParameters, StoredJob
from streams.training.cost import add_cost
from streams.training.history import find_history, job_log_links
from streams.training.logs.links import LogLinks
from streams.training.status import job_status


@endpoint(questions.logs, "Links to the logs of a job's replicas", "scoped")
def logs(reader: Reader, params: LogParameters) -> LogLinks:
    return job_log_links(reader.warehouse, reader.settings, params.cluster, params.job_uid)


@endpoint(questions.stored_job, "A job's runs, replicas and cost, from which `job status` draws", "scoped")
def stored_job(reader: Reader, params: JobName) -> StoredJob:
    namespace, name = split_job_name(params.job)
    history = find_history(reader.warehouse, params.cluster, namespace, name, params.created)
    links = reader.settings.training.links
    if history is None:
        return StoredJob(links=links)
    status = job_status(namespace, name, None, history)
    add_cost(status, history, reader.warehouse, reader.billing)
    return StoredJob(
        history=history,
        cost=status.cost,
        currency=status.currency,
        unpriced_gpu_hours=status.unpriced_gpu_hours,
        links=links,
    )
