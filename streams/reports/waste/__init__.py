"""Wasted GPU-hours and waits, by cause."""
