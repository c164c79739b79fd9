"""What an endpoint reads from."""

from msgspec.structs import replace

from streams.access.scope import ADMIN, Scope, Viewer
from streams.access.scoped_warehouse import ScopedWarehouse
from streams.answers.months import MonthSummary
from streams.errors import ForbiddenError, InvalidInputError, NotFoundError
from streams.reports.invoices.months import Shown, find_invoice, list_months
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.warehouse import Warehouse
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.invoices.book import Book


class Reader:
    """The history, confined to what a viewer may see. An endpoint has no other way to it."""

    def __init__(
        self,
        history: Warehouse,
        settings: Settings,
        viewer: Viewer,
        billing: BillingSettings | None = None,
        max_rows: int | None = None,
    ) -> None:
        """`billing` gives parts to use in place of the stored rules, and `max_rows` replaces a report's own limit."""
        self.settings, self.billing, self.max_rows = settings, billing or BillingSettings(), max_rows
        self.scope = None if viewer == ADMIN else Scope(history, viewer)
        self.warehouse = ScopedWarehouse(history, self.scope) if self.scope else history
        self._history = history

    def invoice(self, month: str, team: str | None) -> Shown:
        """A month's invoice, or a team's part of it. A viewer with a scope gets their team's, and no remarks."""
        if self.scope is None:
            invoice, remarks = find_invoice(self._book(), month)
            return Shown(invoice if team is None else invoice.for_team(team), remarks)
        own = self._own_team(self.scope)
        if team not in (None, own):
            raise ForbiddenError(f"you may see only the invoices of team {own}")
        invoice = find_invoice(self._book(), month).invoice
        try:
            return Shown(invoice.for_team(own), [])
        except InvalidInputError:
            # Its message lists the other teams.
            raise NotFoundError(f"{month} has no invoice for team {own}") from None

    def invoice_months(self) -> list[MonthSummary]:
        """The months, with the totals of a viewer's team in place of the whole."""
        book = self._book()
        if self.scope is None:
            return list_months(book)
        own, months = self._own_team(self.scope), []
        for each in list_months(book):
            try:
                total = book.closed[each.month].invoice.for_team(own).total if each.closed else None
            except InvalidInputError:
                continue  # It was closed without this team.
            months.append(replace(each, total=total))
        return months

    def _book(self) -> Book:
        # An invoice is one document, and a team's share of idle cost depends on all the others' use.
        return Book(self._history, self.billing.over(stored_rules(self._history)))

    @staticmethod
    def _own_team(scope: Scope) -> str:
        if scope.team is None:
            raise ForbiddenError("invoices are addressed to teams: ask with a team's token")
        return scope.team
