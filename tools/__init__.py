"""Tools for working on slotstream. None of them is installed."""
