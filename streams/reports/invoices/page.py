"""An invoice as one HTML file that prints well, and loads and runs nothing."""

from datetime import date
from decimal import Decimal
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from streams.billing.invoice import Invoice, add_up
from streams.billing.keys import NONE
from streams.periods import find_zone, local_time
from streams.timestamps import parse_time

_SECTIONS = {"usage": "Usage", "correction": "Corrections to earlier months", "credit": "Credits"}


def invoice_html(invoice: Invoice) -> str:
    """A team's invoice. Without a team: a summary, and then each team's invoice on pages of its own."""
    pages = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "number": _number,
        "month": lambda name: date.fromisoformat(f"{name}-01").strftime("%B %Y"),
        "day": partial(_day, invoice.timezone),
        "total": partial(add_up, digits=invoice.digits),
        "team": lambda name: "No team" if name == NONE else name,
    }
    parts = [invoice] if invoice.team else list(map(invoice.for_team, invoice.teams))
    return pages.get_template("invoice.html").render(invoice=invoice, parts=parts, sections=_SECTIONS) + "\n"


def _number(text: str, places: int | None = None) -> str:
    return format(Decimal(text), ",f" if places is None else f",.{places}f").replace("-", "\N{MINUS SIGN}")


def _day(timezone: str, time: str, before: bool = False) -> str:
    day = local_time(parse_time(time) - before, find_zone(timezone))
    return f"{day.day} {day:%B %Y}"
