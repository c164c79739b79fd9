"""Every change that a command may ask of the process that holds a data folder."""

from streams.warehouse.admin.clusters import DeleteCluster, RenameCluster
from streams.warehouse.billing_rules import ApplyBilling

AnyChange = ApplyBilling | DeleteCluster | RenameCluster
"""Add each new subclass of `Change` to this union."""
