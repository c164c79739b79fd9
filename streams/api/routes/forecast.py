"""The route that says when a job would start. It changes nothing."""

import msgspec
from aiohttp import web

from streams.api.query_pool import QueryPool
from streams.api.routing import VIEWER, Route, json_response, read_parameters
from streams.endpoints.forecast import forecast, only_cluster
from streams.endpoints.reader import Reader
from streams.errors import InvalidInputError
from streams.forecast.forecaster import Forecaster
from streams.forecast.messages import FORECAST_PATH, Forecast, Question
from streams.questions.base import Parameters
from streams.settings import Settings
from streams.validation import convert
from streams.warehouse import Warehouse
from streams.yamlfile import check_size


def forecast_route(
    forecaster: Forecaster, warehouse: Warehouse, settings: Settings, pool: QueryPool
) -> Route:
    async def answer(request: web.Request) -> web.StreamResponse:
        read_parameters(request, Parameters)
        viewer, question = VIEWER.get(), _read_question(await request.read())
        reader = await pool.run(lambda: Reader(warehouse, settings, viewer))
        own = forecaster.local.cluster if forecaster.local else None
        cluster = question.cluster or own or await pool.run(lambda: only_cluster(reader))
        outlook = await forecaster.ask(cluster, question)
        return json_response(await pool.run(lambda: forecast(reader, cluster, outlook)))

    summary = "When a training job would start, and what an hour of it would cost"
    return Route("POST", FORECAST_PATH, summary, answer, Parameters, Question, Forecast, access="scoped")


def _read_question(body: bytes) -> Question:
    try:
        document = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidInputError("the body must be JSON") from None
    check_size(document)
    return convert(document, Question)
