"""Watches the configuration file, and puts a changed one in force."""

import asyncio
import logging
import socket
from typing import Any

import msgspec
from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from streams.errors import InvalidInputError
from streams.logs import configure_logging
from streams.pipeline.live_settings import LiveSettings
from streams.runtime.config_file import ConfigFile
from streams.settings import Settings
from streams.yamlfile import read_bytes

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RELOADABLE = ("billing", "log", "notifications", "scheduling")
"""The sections that can change. Of `scheduling`, the names cannot: the connector's Lease claims them."""

RELOADS = Counter("slotstream_config_reloads", "Changed configuration files", ["result"])
REFUSED = Gauge("slotstream_config_refused", "1 while the configuration file is one that was refused")
RESTART_NEEDED = Gauge("slotstream_config_restart_needed", "1 while the file has changes that need a restart")


class Reloader:
    def __init__(self, file: ConfigFile) -> None:
        self._file = file
        self._is_refused = False
        self._awaiting_restart: list[str] = []
        self.live = LiveSettings(
            file.settings, f"{socket.gethostname()}:{file.path.absolute()}", has_policy=file.has_policy
        )

    def warnings(self) -> list[str]:
        """For `/readyz`. Anyone may read that, so the cause, which can name a team, is only logged."""
        warnings = []
        if self._is_refused:
            warnings.append("the changed configuration file was refused, and the last one stays: see the log")
        if self._awaiting_restart:
            warnings.append(f"changes to {', '.join(self._awaiting_restart)} take effect only at a restart")
        return warnings

    async def run(self) -> None:
        """Run until cancelled. Reading by path and comparing content follows any way of replacing a file."""
        judged: bytes | str = self._file.content
        previous = judged
        while True:
            await asyncio.sleep(POLL_SECONDS)
            found = await asyncio.to_thread(self._read)
            # A file that differs from one look to the next is still being written.
            if found == previous != judged:
                judged = found
                await self._judge(found)
            previous = found

    def _read(self) -> bytes | str:
        """Return the content, or why there is none."""
        try:
            return read_bytes(self._file.path)
        except InvalidInputError as error:
            return str(error)

    async def _judge(self, found: bytes | str) -> None:
        try:
            if isinstance(found, str):
                raise InvalidInputError(found)
            file = await asyncio.to_thread(self._parse, found)
        except Exception as error:  # Another package's plugin may raise anything.
            self._is_refused = True
            log.error(
                "The changed configuration is refused, and the last one stays: %s",
                error,
                exc_info=not isinstance(error, InvalidInputError),
            )
        else:
            self._is_refused = False
            self._take(file)
        RELOADS.labels("refused" if self._is_refused else "applied").inc()
        REFUSED.set(self._is_refused)

    def _parse(self, content: bytes) -> ConfigFile:
        file = ConfigFile.parse(self._file.path, content)
        file.check_is_whole(self._file)
        return file

    def _take(self, file: ConfigFile) -> None:
        old, self._file = self.live.current, file
        sections: dict[str, Any] = {name: getattr(file.settings, name) for name in RELOADABLE}
        sections["scheduling"] = replace(
            sections["scheduling"], scheduler_names=old.scheduling.scheduler_names
        )
        new = replace(old, **sections)
        if new.log != old.log:
            configure_logging(new.log)
        self.live.replace(new, has_policy=file.has_policy)
        log.info("Read %s again. Changed: %s", file.path, ", ".join(_differing(old, new)) or "nothing")
        self._awaiting_restart = [
            "scheduling.schedulerNames" if name == "scheduling" else name
            for name in _differing(new, file.settings)
        ]
        RESTART_NEEDED.set(bool(self._awaiting_restart))
        if self._awaiting_restart:
            log.warning("The %s", self.warnings()[-1])


def _differing(one: Settings, other: Settings) -> list[str]:
    sections = msgspec.structs.fields(Settings)
    return [each.encode_name for each in sections if getattr(one, each.name) != getattr(other, each.name)]
