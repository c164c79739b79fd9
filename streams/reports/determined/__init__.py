"""Usage in the formats of Determined's allocation API."""
