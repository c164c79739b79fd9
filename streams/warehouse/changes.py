"""Every change that a command may ask of the process that holds a data folder."""

from streams.warehouse.admin.clusters import DeleteCluster, RenameCluster
from streams.warehouse.billing_rules import ApplyBilling
from streams.warehouse.ingest.relayed import StoreRows
from streams.warehouse.invoices.close import CloseMonth
from streams.warehouse.invoices.credit import GiveCredit
from streams.warehouse.tokens import CreateToken, RevokeToken

AnyChange = (
    ApplyBilling
    | DeleteCluster
    | RenameCluster
    | CloseMonth
    | GiveCredit
    | CreateToken
    | RevokeToken
    | StoreRows
)
"""Add each new subclass of `Change` to this union."""
