"""Hard constraints that depend on other pods or on storage."""
