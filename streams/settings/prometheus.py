"""Where GPU metrics come from."""

from streams.settings.section import Section


class PrometheusSettings(Section, frozen=True):
    pass
