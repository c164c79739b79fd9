"""Sends recorded events through the pipeline."""
