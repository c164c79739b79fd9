"""Answers questions in this process, from the history itself."""

from streams.access.scope import ADMIN
from streams.cli.options import Common
from streams.endpoints.base import endpoint_for
from streams.endpoints.reader import Reader
from streams.questions.base import A, P, Question
from streams.warehouse import open_warehouse


class HistorySource:
    def __init__(self, common: Common) -> None:
        self._warehouse = open_warehouse(common.data_folder, common.clickhouse, common.settings)
        self._reader = Reader(self._warehouse, common.settings, ADMIN, common.settings.billing)
        self.holds_folder = self._warehouse.folder is not None

    def ask(self, question: Question[P, A], params: P) -> A:
        return endpoint_for(question).compute(self._reader, params)

    def close(self) -> None:
        self._warehouse.close()
