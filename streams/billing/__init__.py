"""Prices and teams."""
