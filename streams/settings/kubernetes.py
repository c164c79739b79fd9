"""How the connector watches and writes."""

from streams.settings.section import Section


class KubernetesSettings(Section, frozen=True):
    pass
