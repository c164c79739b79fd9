"""How to reach ClickHouse, and how long history is kept."""

from streams.settings.section import Section


class WarehouseSettings(Section, frozen=True):
    pass
