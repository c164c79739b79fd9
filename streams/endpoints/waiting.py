"""The queues together with the jobs that wait in them."""

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import waiting as questions
from streams.questions.waiting import QueuesAndWaiting, WaitingParameters
from streams.reports.jobs import search_jobs
from streams.reports.queues import list_queues
from streams.warehouse.queries.jobs import JobFilter


@endpoint(questions.waiting, "Queues, and the jobs at the front of their lines", "scoped")
def waiting(reader: Reader, params: WaitingParameters) -> QueuesAndWaiting:
    at, wanted = params.time(), JobFilter(params.cluster, queue=params.queue)
    jobs = search_jobs(reader.warehouse, wanted, None, at, range(params.limit), reader.billing, pending=True)
    return QueuesAndWaiting(list_queues(reader.warehouse, params.cluster, at), jobs)
