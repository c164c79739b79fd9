"""All that is known of one run of a job."""

from streams.answers.timeline import Timeline
from streams.questions.base import Question
from streams.questions.jobs import Explained, ExplainParameters


class JobDetails(Explained, kw_only=True):
    timeline: Timeline


details = Question("timeline", "/api/v1/jobs/timeline", ExplainParameters, JobDetails)
