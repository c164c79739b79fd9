"""How to reach Kafka and create its topics."""

from streams.settings.section import Section


class KafkaSettings(Section, frozen=True):
    pass
