"""Past GPU use, as the `fairshare` and `budgets` plugins count it."""
