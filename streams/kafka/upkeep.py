"""Creates our topics, and mends or refuses those on which data would be lost."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streams.kafka.hedging import first_answer
from streams.kafka.topics import Topics
from streams.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)
_USUAL_COPIES = 3
_SET_ON_THE_TOPIC = 1
_OFFSET_COPIES = "offsets.topic.replication.factor"
_SETTINGS_REFUSED = (errors.InvalidConfigurationError.errno, errors.PolicyViolationError.errno)


@dataclass(frozen=True, slots=True)
class Layout:
    """What the brokers' metadata says. The maps hold those of our topics that exist."""

    live_brokers: list[int]
    known_brokers: int
    """With those that are down and hold a replica."""
    partitions: dict[str, int]
    copies: dict[str, int]


class WrongPolicy(NamedTuple):
    topic: str
    found: dict[str, str]
    needed: dict[str, str]
    own_settings: dict[str, str]

    def __str__(self) -> str:
        return f"{self.topic} has {_listed(self.found)}, and would lose data without {_listed(self.needed)}"


class TopicUpkeep:
    """Its methods raise aiokafka's errors."""

    def __init__(self, admin: AIOKafkaAdminClient, topics: Topics, settings: KafkaSettings) -> None:
        self._admin = admin
        self._topics = topics
        self._settings = settings
        self._may_not_describe: set[str] = set()

    async def layout(self, *, whole_cluster: bool = False) -> Layout:
        names = list(self._topics.configs())
        cluster = await first_answer(self._admin.describe_cluster) if whole_cluster else {"brokers": []}
        described = await first_answer(lambda: self._admin.describe_topics(None if whole_cluster else names))
        replicas = {each["topic"]: [part["replicas"] for part in each["partitions"]] for each in described}
        live = [broker["node_id"] for broker in cluster["brokers"]]
        holders = {broker for topic in replicas.values() for partition in topic for broker in partition}
        ours = {name: replicas[name] for name in names if replicas.get(name)}
        return Layout(
            live,
            len(holders.union(live)),
            {name: len(partitions) for name, partitions in ours.items()},
            {name: min(map(len, partitions)) for name, partitions in ours.items()},
        )

    async def create_missing(self) -> Layout:
        layout, configs = await self.layout(whole_cluster=True), self._topics.configs()
        if missing := configs.keys() - layout.partitions.keys():
            copies = self._settings.replication_factor or await self._usual_copies(layout)
            configs = self._topics.configs(copies)
            count = layout.partitions.get(self._topics.frames, self._settings.partitions)
            answer = await self._admin.create_topics(
                [NewTopic(name, count, copies, topic_configs=configs[name]) for name in missing]
            )
            for name, code, *cause in answer.topic_errors:
                if code not in (0, errors.TopicAlreadyExistsError.errno):
                    raise self._creation_error(code, f"cannot create {name}: {' '.join(filter(None, cause))}")
            while configs.keys() - (layout := await self.layout(whole_cluster=True)).partitions.keys():
                await asyncio.sleep(0.05)
        return layout

    async def mend(self, layout: Layout) -> list[str]:
        """Set each wrong policy right, and return what is wrong and cannot be mended."""
        problems = self.problems(layout)
        for wrong in await self.wrong_policies(layout):
            # The request replaces all of a topic's own settings.
            resource = ConfigResource(
                ConfigResourceType.TOPIC, wrong.topic, wrong.own_settings | wrong.needed
            )
            [answer] = await self._admin.alter_configs([resource])
            [(code, cause, *_)] = answer.resources
            if code:
                refusal = cause or errors.for_code(code).__name__
                problems.append(f"{wrong}; set that yourself, since Kafka refused it: {refusal}")
            else:
                log.warning("%s; that has now been set", wrong)
        return problems

    def problems(self, layout: Layout) -> list[str]:
        """Return what is wrong with the numbers of partitions and copies."""
        topics, counts = self._topics, layout.partitions
        problems = [
            f"{topic} needs as many partitions as {topics.frames}"
            for topic in topics.changelogs
            if topic in counts and counts[topic] != counts.get(topics.frames, counts[topic])
        ]
        least = self._settings.replication_factor or min(2, layout.known_brokers)
        if few := [topic for topic, copies in layout.copies.items() if copies < least]:
            fewest = min(layout.copies.values())
            problems.append(
                f"fewer than {least} copies are kept of {', '.join(few)}: add replicas with "
                f"kafka-reassign-partitions, or accept that with kafka.replicationFactor: {fewest}"
            )
        return problems

    async def wrong_policies(self, layout: Layout) -> list[WrongPolicy]:
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in layout.partitions]
        wrong = []
        for code, _, _, topic, entries in await self._describe(resources):
            if code == errors.TopicAuthorizationFailedError.errno:
                if topic not in self._may_not_describe:
                    log.warning("The policy of %s cannot be checked without the right DescribeConfigs", topic)
                self._may_not_describe.add(topic)
            elif code:
                raise errors.for_code(code)(f"cannot describe {topic}")
            values = {name: value for name, value, *_ in entries}
            vital = self._topics.vital_config(topic)
            if needed := {key: value for key, value in vital.items() if values.get(key, value) != value}:
                own = {name: value for name, value, _, source, *_ in entries if source == _SET_ON_THE_TOPIC}
                wrong.append(WrongPolicy(topic, {key: values[key] for key in needed}, needed, own))
        return wrong

    async def _usual_copies(self, layout: Layout) -> int:
        """Return 3, or fewer on a smaller cluster. Metadata lacks brokers that are down, so ask one's settings."""
        brokers = layout.known_brokers
        if brokers < _USUAL_COPIES:
            broker = ConfigResource(
                ConfigResourceType.BROKER, str(layout.live_brokers[0]), {_OFFSET_COPIES: None}
            )
            for *_, entries in await self._describe([broker]):
                brokers = max([brokers, *(int(value) for _, value, *_ in entries if value)])
        return min(_USUAL_COPIES, brokers)

    async def _describe(self, resources: list[ConfigResource]) -> list[Any]:
        answers = await first_answer(lambda: self._admin.describe_configs(resources))
        return [resource for answer in answers for resource in answer.resources]

    def _creation_error(self, code: int, message: str) -> Exception:
        if code == errors.InvalidReplicationFactorError.errno and not self._settings.replication_factor:
            # The other brokers may only be starting, so this is tried again.
            return ConnectionError(f"{message}; start the other brokers, or set kafka.replicationFactor")
        remedy = "; change or drop that setting with kafka.topicConfig" if code in _SETTINGS_REFUSED else ""
        error: Exception = errors.for_code(code)(message + remedy)
        return error


def _listed(settings: dict[str, str]) -> str:
    return " and ".join(f"{key}={value}" for key, value in settings.items())
