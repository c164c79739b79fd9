"""Closed months. An invoice is what is due for its month and the closed ones before it, less what they have paid."""
