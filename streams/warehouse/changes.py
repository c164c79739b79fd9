"""Every change that a command may ask of the process that holds a data folder."""

from streams.warehouse.billing_rules import ApplyBilling

AnyChange = ApplyBilling
"""Add each new subclass of `Change` to this union."""
