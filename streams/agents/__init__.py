"""The Faust worker and its tables."""
