"""The built-in plugins. Each one's `plugin` function builds its hooks, and `registry` gives it its name."""
