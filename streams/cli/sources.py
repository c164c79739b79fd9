"""Where a report's answers come from: a running process, or else the history itself."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Protocol, cast

import msgspec

from streams.access.credentials import read_token
from streams.cli.client import Client, RequestFailedError
from streams.cli.options import Common
from streams.cli.render.output import note
from streams.data_folder import find_holder
from streams.errors import SlotstreamError, UnreachableError
from streams.questions.base import A, P, Question
from streams.settings.billing import BillingSettings


class Source(Protocol):
    @property
    def holds_folder(self) -> bool:
        """Whether it keeps other processes out of the data folder while it is open."""

    def ask(self, question: Question[P, A], params: P) -> A: ...


class _Server:
    holds_folder = False

    def __init__(self, client: Client) -> None:
        self._client = client

    def ask(self, question: Question[P, A], params: P) -> A:
        query = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in msgspec.to_builtins(params).items()
            if value is not None
        }
        if question.media:
            return cast(A, self._client.text(question.path, question.media, query))
        return cast(A, self._client.document("GET", question.path, question.answer, query))


class _HeldFolder:
    """Asks the process that holds the data folder.

    Exports, and what is beyond the limits of its API, are computed here from the rows that it relays. So they
    work as they do on a free folder, and take little time from its scheduler.
    """

    def __init__(self, holder: _Server, common: Common, held: ExitStack) -> None:
        self._holder, self._common, self._held = holder, common, held
        self._history: Source | None = None

    @property
    def holds_folder(self) -> bool:
        return self._history is not None and self._history.holds_folder

    def ask(self, question: Question[P, A], params: P) -> A:
        if not (question.media or self._history):
            try:
                return self._holder.ask(question, params)
            except (RequestFailedError, UnreachableError):
                raise
            except SlotstreamError:
                pass
        self._history = self._history or _open_history(self._common, self._held)
        return self._history.ask(question, params)


@contextmanager
def open_source(common: Common) -> Iterator[Source]:
    own_billing = common.settings.billing != BillingSettings()
    timeout = common.settings.warehouse.query_timeout.seconds + 30
    if common.remote:
        if own_billing:
            note("The `billing` section of --config is not used: the server applies its stored rules.")
        yield _Server(Client(common.remote, read_token(common.settings.http), common.allow_http, timeout))
        return
    # A holder would apply the stored rules, and not those of --config.
    holder = None if common.clickhouse or own_billing else find_holder(common.data_folder)
    with ExitStack() as held:
        if holder and holder.pid != os.getpid():
            # It runs on this machine, whatever address it listens on.
            yield _HeldFolder(_Server(Client(holder.url, holder.secret, True, timeout)), common, held)
        else:
            yield _open_history(common, held)


def _open_history(common: Common, held: ExitStack) -> Source:
    # The warehouse and the reports are most of what a command could load.
    from streams.cli.history_source import HistorySource

    return held.enter_context(closing(HistorySource(common)))
