"""Applies the watch events of pods, jobs and other objects to the model and the ledger."""
