"""Asks a running process when a job would start, and puts its answer into words."""

import asyncio
from collections.abc import Iterator
from datetime import datetime

from streams.access.credentials import read_token
from streams.answers.explanations import describe_count, describe_seconds
from streams.cli.client import Client
from streams.cli.options import Common
from streams.cli.render.output import note
from streams.connector import KubeClient
from streams.connector.kubeflow.trial import as_admitted, claim_specs
from streams.data_folder import find_holder
from streams.errors import UnreachableError
from streams.forecast.messages import (
    FORECAST_PATH,
    TIMEOUT_SECONDS,
    Evictions,
    Forecast,
    HourlyCost,
    Question,
)
from streams.timestamps import SECOND, parse_time
from streams.training.manifests.frameworks import Manifest

_PATIENCE_SECONDS = TIMEOUT_SECONDS + 30
_VICTIMS_NAMED = 5


def ask_forecast(common: Common, kube: KubeClient, job: Manifest) -> Forecast:
    scheduler = _find_scheduler(common)
    question = asyncio.run(_question(kube, job, common.cluster))
    forecast: Forecast = scheduler.document("POST", FORECAST_PATH, Forecast, body=question)
    return forecast


def describe_forecast(forecast: Forecast, job: Manifest, *, exists: bool) -> Iterator[str]:
    yield f"{'If deleted and applied again' if exists else 'Start'}: {_start(forecast)}"
    deadline = job["spec"].get("runPolicy", {}).get("activeDeadlineSeconds")
    if deadline and forecast.start and forecast.verdict == "later":
        wait = (parse_time(forecast.start) - parse_time(forecast.as_of)) / SECOND
        left = (
            f"{describe_seconds(deadline - wait)} would be left" if wait < deadline else "it would fail first"
        )
        yield f"Deadline: its {describe_seconds(deadline)} count from submission, so {left}"
    if forecast.least_cost and forecast.most_cost:
        yield f"Cost: {_cost(forecast.least_cost, forecast.most_cost, forecast.currency)}"


def _find_scheduler(common: Common) -> Client:
    holder = None if common.remote or common.clickhouse else find_holder(common.data_folder)
    if holder:
        return Client(holder.url, holder.secret, True, _PATIENCE_SECONDS)
    if not common.server:
        raise UnreachableError("name the running slotstream with --server, or its folder with --data")
    return Client(common.server, read_token(common.settings.http), common.allow_http, _PATIENCE_SECONDS)


async def _question(kube: KubeClient, job: Manifest, cluster: str | None) -> Question:
    async with kube:
        admitted = await as_admitted(kube, job, note)
        return Question(job=admitted, claim_templates=await claim_specs(kube, job), cluster=cluster)


def _start(forecast: Forecast) -> str:
    because = forecast.message or "of what the scheduler cannot foresee"
    if forecast.start is None:
        outcome = "never" if forecast.verdict == "never" else "it would wait, for an unknown time"
        return f"{outcome}, because {because}"
    when = _clock(forecast.start, forecast.as_of)
    evicting = f", by evicting {_victims(forecast.evicts)}" if forecast.evicts else ""
    if forecast.verdict == "later":
        return f"{when}{evicting}. Until then it would wait, because {because}"
    return f"fits now{evicting}; it would start once they have stopped, {when}" if evicting else "fits now"


def _clock(time: str, now: str) -> str:
    start, today = (datetime.fromtimestamp(parse_time(each) / SECOND).astimezone() for each in (time, now))
    day = "" if start.date() == today.date() else f" on {start:%Y-%m-%d}"
    return f"at about {start:%H:%M %Z}{day}"


def _victims(evicts: Evictions) -> str:
    named = [name for name in evicts.jobs if "/" in name][:_VICTIMS_NAMED]
    if others := len(evicts.jobs) - len(named):
        named.append(describe_count(others, "other job"))
    return f"{describe_count(evicts.pods, 'pod')} with {describe_count(evicts.gpus, 'GPU')}, of {', '.join(named)}"


def _cost(least: HourlyCost, most: HourlyCost, currency: str) -> str:
    unpriced = max(least.unpriced_gpus, most.unpriced_gpus)
    if unpriced and not most.total:
        return "unknown, because its GPUs have no price"
    if least.total != most.total:
        text = f"{least.total:,.2f} to {most.total:,.2f} {currency} per hour, depending on its nodes"
    else:
        parts = f" (GPUs {most.gpu:,.2f}, CPU {most.cpu:,.2f}, memory {most.memory:,.2f})"
        text = f"{most.total:,.2f} {currency} per hour{parts if most.cpu or most.memory else ''}"
    return f"{text}, and up to {describe_count(unpriced, 'GPU')} without a price" if unpriced else text
