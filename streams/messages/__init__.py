"""Everything that crosses a topic. The JSON Schemas in `schemas/` are generated from these types."""
