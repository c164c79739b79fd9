"""The built-in plugins. Each module's name is the plugin's, and its `plugin` function builds the hooks."""
