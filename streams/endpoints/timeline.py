"""All that is known of one run of a job."""

from streams.endpoints import jobs
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import timeline as questions
from streams.questions.jobs import ExplainParameters
from streams.questions.timeline import JobDetails
from streams.reports.job_timeline import job_timeline


@endpoint(questions.details, "A job's explanation, with its timeline, pods and utilization", "scoped")
def details(reader: Reader, params: ExplainParameters) -> JobDetails:
    found = jobs.explain.compute(reader, params)
    timeline = job_timeline(reader.warehouse, found.job, params.time())
    return JobDetails(found.job, found.lines, found.wait_seconds_by_cause, timeline=timeline)
