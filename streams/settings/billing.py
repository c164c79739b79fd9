"""Prices and teams, applied when a report is made."""

from streams.settings.section import Section


class BillingSettings(Section, frozen=True):
    pass
