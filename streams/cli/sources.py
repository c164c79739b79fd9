"""Where a report's answers come from: the history itself, or a server that has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, cast

import msgspec

from streams.access.scope import ADMIN
from streams.access.tokens import read_token
from streams.cli.client import Client
from streams.cli.options import Common
from streams.cli.render.output import note
from streams.endpoints.base import A, Endpoint, P
from streams.endpoints.reader import Reader
from streams.settings.billing import BillingSettings
from streams.warehouse import open_warehouse


class Source(Protocol):
    holds_folder: bool
    """Whether it keeps other processes out of the data folder while it is open."""

    def ask(self, endpoint: Endpoint[P, A], params: P) -> A: ...


@dataclass(slots=True)
class _History:
    reader: Reader
    holds_folder: bool

    def ask(self, endpoint: Endpoint[P, A], params: P) -> A:
        return endpoint.compute(self.reader, params)


@dataclass(slots=True)
class _Server:
    client: Client
    holds_folder: bool = False

    def ask(self, endpoint: Endpoint[P, A], params: P) -> A:
        query = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in msgspec.to_builtins(params).items()
            if value is not None
        }
        if endpoint.media:
            return cast(A, self.client.text(endpoint.path, endpoint.media, query))
        return cast(A, self.client.document("GET", endpoint.path, endpoint.answer, query))


@contextmanager
def open_source(common: Common) -> Iterator[Source]:
    settings = common.settings
    if common.remote:
        if settings.billing != BillingSettings():
            note("The `billing` section of --config is not used: the server applies its stored rules.")
        timeout = settings.warehouse.query_timeout.seconds + 30
        with Client(common.remote, read_token(settings.http), common.allow_http, timeout) as client:
            yield _Server(client)
    else:
        with open_warehouse(common.data_folder, common.clickhouse, settings) as warehouse:
            yield _History(Reader(warehouse, settings, ADMIN, settings.billing), warehouse.folder is not None)
