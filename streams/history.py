"""The history for Python programs and notebooks, as pandas DataFrames."""

import io
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas

from streams.cli.empty_hints import refuse_unknown_filters
from streams.cli.event_pages import EVENT_COLUMNS, all_events, event_row
from streams.cli.options import Common, read_settings
from streams.cli.render.parquet import as_table
from streams.cli.sources import open_source
from streams.errors import InvalidInputError
from streams.questions import accounting
from streams.questions.jobs import FeedParameters
from streams.warehouse import Warehouse, open_warehouse

__all__ = ["History"]


class History:
    """Each call opens the history and closes it again, so an idle notebook never keeps `run` out of a folder.

    The arguments are the commands' flags of those names, and default to the same variables.
    """

    def __init__(
        self,
        data: str | Path | None = None,
        *,
        clickhouse: str | None = None,
        server: str | None = None,
        config: str | Path | None = None,
        cluster: str | None = None,
    ) -> None:
        if not (data or clickhouse or server):
            data, clickhouse, server = map(_variable, ("DATA", "CLICKHOUSE", "SERVER"))
        config = config or _variable("CONFIG")
        self._common = Common(
            read_settings(Path(config).expanduser() if config else None),
            Path(data).expanduser() if data else None,
            clickhouse,
            cluster or _variable("CLUSTER"),
            server,
        )

    def open(self) -> Warehouse:
        """Return a connection for `streams.topnode` and `streams.reports`. Use it in a `with` block."""
        common = self._common
        if common.remote:
            raise InvalidInputError("a server only answers its own reports: give `data` or `clickhouse`")
        return open_warehouse(common.data_folder, common.clickhouse, common.settings)

    def sql(self, query: str, /, **parameters: Any) -> Any:
        """Return the DataFrame of one SELECT. The keywords are the values of placeholders such as `{user:String}`."""
        query = query.strip().removesuffix(";")
        parameters = {name: _parameter(value) for name, value in parameters.items()}
        if self._common.cluster and "{cluster:" in query:
            parameters.setdefault("cluster", self._common.cluster)
        with self.open() as warehouse:
            warehouse.check_select(query, parameters)
            return pandas.read_parquet(io.BytesIO(b"".join(warehouse.parquet(query, parameters))))

    def usage(
        self,
        *by: str,
        start: str | None = None,
        end: str | None = None,
        range: str | None = None,
        period: str = "total",
        filters: Sequence[str] = (),
        tz: str | None = None,
        share_idle: bool = False,
    ) -> Any:
        """Return the rows of `slotstream usage`. Its `attrs` hold the currency, and the gaps in the watch."""
        wanted = accounting.UsageGrouping(
            cluster=self._common.cluster,
            start=start,
            end=end,
            range=range,
            filter=[filters] if isinstance(filters, str) else list(filters),
            tz=tz,
            period=period,
            by=list(by),
            share_idle=share_idle,
        )
        with open_source(self._common) as source:
            answer = source.ask(accounting.usage, wanted)
            refuse_unknown_filters(source, wanted, is_empty=not answer.rows)
        frame = as_table(answer.rows, answer.columns).to_pandas()
        frame.attrs = {"currency": answer.currency, "timezone": answer.timezone, "gaps": answer.gaps}
        return frame

    def events(
        self,
        *types: str,
        start: str | None = None,
        end: str | None = None,
        range: str | None = None,
        tz: str | None = None,
    ) -> Any:
        """Return the scheduling events of these types, or of all, as `slotstream events -o parquet` has them."""
        wanted = FeedParameters(
            cluster=self._common.cluster, type=list(types), start=start, end=end, range=range, tz=tz
        )
        with open_source(self._common) as source:
            return as_table(map(event_row, all_events(source, wanted).events), EVENT_COLUMNS).to_pandas()


def _variable(name: str) -> str | None:
    return os.environ.get(f"SLOTSTREAM_{name}") or None


def _parameter(value: Any) -> Any:
    """Give a time as Unix time, which means the same in every zone. One without a zone is in UTC."""
    if not isinstance(value, datetime):
        return value
    seconds = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return seconds if value.microsecond else int(seconds)
