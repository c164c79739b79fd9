"""`slotstream invoice`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "invoice",
    "Close months, show their invoices, and give credits. An invoice covers every cluster.",
    {
        "list": ("invoice.list", "List the months, closed and open."),
        "show": ("invoice.show", "Show a closed month as it was frozen, or an open one as a draft."),
        "close": ("invoice.close", "Freeze a month, for good."),
        "credit": ("invoice.credit", "Refund use, in the first month that is still open."),
        "verify": ("invoice.verify", "Check a closed month against its digest and the ledger."),
    },
)
