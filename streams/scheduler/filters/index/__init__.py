"""Indexes of pods and node labels, which the filters share."""
