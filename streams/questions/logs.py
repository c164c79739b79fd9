"""Links to the logs of a job."""

from streams.questions.base import Parameters, Question
from streams.training.logs.links import LogLinks


class LogParameters(Parameters, kw_only=True):
    cluster: str
    job_uid: str


logs = Question("logs", "/api/v1/logs", LogParameters, LogLinks)
