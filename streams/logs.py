"""Logs on standard error, as text or JSON. Level and colour can change while the process runs."""

import json
import logging
import os
import sys

import click
import msgspec

from streams.settings.log import LogLevel, LogSettings
from streams.terminal import printable
from streams.timestamps import format_time

_TRACE = 5
_COLORS = {"DEBUG": "cyan", "INFO": "green", "WARNING": "yellow", "ERROR": "red", "CRITICAL": "magenta"}


class _Handler(logging.Handler):
    settings = LogSettings()
    colored = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time: a progress display swaps the stream to keep its bar below the log.
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def format(self, record: logging.LogRecord) -> str:
        time = format_time(int(record.created * 1000))
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if self.settings.format == "json":
            entry = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(entry | {"message": record.getMessage()} | ({"trace": trace} if trace else {}))
        level = f"{record.levelname:<7}"
        if self.colored:
            level = click.style(level, fg=_COLORS.get(record.levelname))
        # Names come from users: a line break must not forge an entry, nor an escape reach the terminal.
        lines = [f"{time:<24} {level} {record.name}: {printable(record.getMessage())}"]
        return "\n".join(lines + [f"    {printable(line)}" for line in trace.splitlines()])


_handler = _Handler()


def configure_logging(settings: LogSettings) -> None:
    """Send every logger's entries to standard error."""
    logging.addLevelName(_TRACE, "TRACE")
    logging.getLogger().addHandler(_handler)
    logging.captureWarnings(True)
    _handler.settings = settings
    _handler.colored = settings.color and sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    set_level(settings.level)


def set_level(level: LogLevel) -> None:
    _handler.settings = msgspec.structs.replace(_handler.settings, level=level)
    number = _TRACE if level == "trace" else logging.getLevelNamesMapping()[level.upper()]
    logging.getLogger("streams").setLevel(number)
    # Libraries are chatty at info, and at debug they print requests with their credentials.
    logging.getLogger().setLevel(logging.INFO if level == "trace" else max(number, logging.WARNING))


def set_color(color: bool) -> None:
    _handler.settings = msgspec.structs.replace(_handler.settings, color=color)
    _handler.colored = color


def log_settings() -> LogSettings:
    """The log settings now in force, with any changes made at run time."""
    return _handler.settings
