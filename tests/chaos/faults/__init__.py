"""Each fault returns once it has taken effect and its cause is gone again. It may return a remark."""

from functools import partial

from tests.chaos.brokers import TOPICS
from tests.chaos.faults import clickhouse, kafka, kubernetes
from tests.chaos.faults.processes import kill, kill_for, partition, pause, pause_for, skew_the_clock

BROKER_LOSSES = {
    "Kafka: one broker is killed": partial(kafka.lose_a_broker, kafka.killed),
    "Kafka: one broker is paused": partial(kafka.lose_a_broker, kafka.stopped),
    "Kafka: one broker is cut off from all": partial(kafka.lose_a_broker, kafka.isolated),
    "Kafka: one broker is cut off from its cluster": partial(
        kafka.lose_a_broker, kafka.cut_off_from_its_cluster
    ),
    "Kafka: one broker's disk is full": partial(kafka.lose_a_broker, kafka.out_of_space),
}
FAULTS = {
    "worker: kill -9": partial(kill, "worker"),
    "worker: pause": partial(pause, "worker"),
    "worker: cut off from Kafka": partial(partition, "worker", lambda rig: rig.brokers.names),
    "worker: skewed clock": partial(skew_the_clock, "worker"),
    "connector: kill -9": partial(kill, "connector"),
    "connector: pause": partial(pause, "connector"),
    "connector: kill -9 in the middle of a gang": partial(kubernetes.interrupt_a_gang, kill_for),
    "connector: pause in the middle of a gang": partial(kubernetes.interrupt_a_gang, pause_for),
    "connector: kill -9 between a claim and its binding": kubernetes.interrupt_an_allocation,
    "connector: expired watch": kubernetes.expire_the_watch,
    "connector: lost answers to bindings": kubernetes.lose_the_answers_to_bindings,
    "connector: cut off from Kafka": partial(partition, "connector", lambda rig: rig.brokers.names),
    "connector: cut off from Kubernetes": partial(partition, "connector", lambda _: ["kube-apiserver"]),
    "connector: skewed clock": partial(skew_the_clock, "connector"),
    "sink: kill -9": partial(kill, "sink"),
    "sink: pause": partial(pause, "sink"),
    "sink: cut off from all": partial(partition, "sink", lambda rig: rig.network.servers),
    "sink: skewed clock": partial(skew_the_clock, "sink"),
    **BROKER_LOSSES,
    "Kafka: kill -9 and restart": kafka.restart_all,
    "Kafka: some topics are deleted": partial(kafka.delete_topics, []),
    "Kafka: all topics are deleted": partial(kafka.delete_topics, list(TOPICS.configs())),
    "kube-apiserver: kill -9 and restart": kubernetes.restart_apiserver,
    "ClickHouse: refuses writes": clickhouse.refuse_writes,
    "ClickHouse: full disk": clickhouse.fill_the_disk,
}
"""What comes before the colon is the target."""


def plan(count, chance, kinds=tuple(FAULTS)):
    """Rounds of faults that strike together, at most one per target. All kinds come equally often."""
    names = []
    while len(names) < count:
        names += chance.sample(kinds, len(kinds))
    rounds = []
    for name in names[:count]:
        if rounds and chance.random() < 0.35 and _target(name) not in map(_target, rounds[-1]):
            rounds[-1].append(name)
        else:
            rounds.append([name])
    return rounds


def is_only_a_brokers_loss(names):
    """Whether one of the faults is that, and none of the others has a reason to stall scheduling."""
    others = [name for name in names if name not in BROKER_LOSSES]
    return others != names and all(
        _target(name) in ("sink", "ClickHouse") or name.endswith("clock") for name in others
    )


def _target(name):
    return name.partition(":")[0]
