"""Which resources are GPUs."""

from streams.settings.section import Section


class GpuSettings(Section, frozen=True):
    pass
