"""Invoices as people get them: listed, by team, and as a page, CSV or FOCUS."""
