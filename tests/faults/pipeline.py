"""A connector, topics and workers around the real engine, each able to fail at any step."""

from collections import Counter

import msgspec

from streams.engine import Engine
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages import controls, events, frames
from streams.settings import Settings
from tests.support.scenario import write

SETTINGS = msgspec.convert({"scheduling": {"gangTimeout": "15s"}}, Settings)
PRUNER = Pruner(SETTINGS)


class Faults:
    """One seed chooses how often each fault happens, and when."""

    def __init__(self, chance):
        self._chance = chance
        self._rates = {}
        self.enabled = True
        self.count = Counter()

    def happens(self, name, most=0.1):
        rate = self._rates.setdefault(name, self._chance.choice((0, most / 3, most)))
        hit = self.enabled and self._chance.random() < rate
        self.count[name] += hit
        return hit

    def prefix(self, items):
        return items[: self._chance.randint(0, len(items))]


class Topics:
    def __init__(self):
        self.frames, self.requests, self.ledger, self.events = [], [], [], []
        self.objects, self.nodes, self.jobs = {}, {}, {}
        self.committed = 0


class Connector:
    def __init__(self, world, topics, faults):
        self._world, self._topics, self._faults = world, topics, faults
        self._term = self._watched = self._read = self._healthy = 0
        self._restart()
        self.missed = set()
        """Pods with events that no watch delivered."""
        self._list()

    def tick(self):
        if self._faults.happens("connector restart", 0.03):
            self._restart()
        if self._faults.happens("watch expired", 0.05):
            self._list()
        elif not self._faults.happens("watch lags", 0.3):
            self._watch()
        else:
            self._send([])
        requests, self._read = self._topics.requests[self._read :], len(self._topics.requests)
        for request in requests:
            self._obey(request)
        self._binding = [each for each in self._binding if self._bind_some(*each)]

    def _restart(self):
        self._term, self._sequence, self._epoch, self._binding = self._term + 1, 0, None, []
        self._synced = False

    def _watch(self):
        changes, self._watched = self._world.changes[self._watched :], len(self._world.changes)
        shown = []
        for time, deleted, manifest in changes:
            late = self._healthy if time < self._world.now else None
            shown.append(
                frames.Delete(*_pruned(manifest), late) if deleted else frames.Put(*_pruned(manifest))
            )
        self._healthy = self._world.now
        self._send(shown + [frames.Synced(self._epoch)] * (not self._synced))
        self._synced = True

    def _list(self):
        self.missed |= {each["metadata"]["uid"] for _, _, each in self._world.changes[self._watched :]}
        self._watched = len(self._world.changes)
        for kind in ("Node", "Pod"):
            items = [
                frames.Put(*_pruned(each)) for each in self._world.objects.values() if each["kind"] == kind
            ]
            name, half = f"{self._term}.{self._sequence}", len(items) // 2
            self._send([frames.ListBegin(kind, name), *items[:half]])
            self._send([*items[half:], frames.ListEnd(kind, name, len(items))])
        self._healthy, self._synced = self._world.now, True
        self._send([frames.Synced(self._epoch)])

    def _obey(self, request):
        if isinstance(request, controls.Relist):
            self._list()
        elif isinstance(request, controls.Epoch) and request.epoch != self._epoch:
            while self._binding:
                self._binding = [each for each in self._binding if self._bind_some(*each)]
            self._epoch = request.epoch
            self._send([frames.Acknowledged(request.epoch)])
            self._list()
        elif isinstance(request, events.Placed) and request.data.epoch == self._epoch:
            self._binding.append((request.id, list(request.data.placements)))
        elif isinstance(request, events.Preempted) and request.data.epoch == self._epoch:
            victims = request.data.victims
            if self._faults.happens("eviction refused", 0.6):
                self._send(
                    [frames.EvictResult(request.id, [frames.Refusal(each.uid, "429") for each in victims])]
                )
            else:
                for each in victims:
                    self._world.evict(each.uid)

    def _bind_some(self, decision, placements):
        """True while members remain."""
        while placements and not self._faults.happens("bind times out", 0.4):
            first = placements[0]
            # A refusal is definite only once the pod is known not to have been bound by an earlier try.
            refused = first.uid not in self._world.held and self._faults.happens("bind refused", 0.15)
            if refused or not self._world.bind(first.uid, first.node):
                self._send(
                    [frames.BindResult(decision, [frames.Refusal(each.uid, "no") for each in placements])]
                )
                return False
            if not self._faults.happens("bind's answer lost", 0.2):
                del placements[0]
        return bool(placements)

    def _send(self, frame_events):
        self._sequence += 1
        frame = frames.Frame(
            cluster="test",
            term=self._term,
            sequence=self._sequence,
            time=self._world.now,
            healthy=self._healthy,
            events=frame_events,
        )
        self._topics.frames.append(frame)
        if self._faults.happens("frames repeat"):
            self._topics.frames += self._topics.frames[-3:]


def _pruned(manifest):
    return manifest["kind"], msgspec.Raw(PRUNER.prune(KINDS[manifest["kind"]], manifest))


class CrashError(Exception):
    pass


class Worker:
    def __init__(self, name, topics, faults):
        self._topics, self._faults = topics, faults
        self._offset = topics.committed
        self._engine = Engine("test", SETTINGS, "bind", name, list(topics.objects.items()))
        self.deposed = False

    def tick(self):
        topics, engine = self._topics, self._engine
        batch = topics.frames[self._offset :]
        if self._faults.happens("worker lags", 0.3):
            batch = self._faults.prefix(batch)
        self._offset += len(batch)
        for outputs in (*map(engine.apply, batch), engine.schedule()):
            assert not outputs.dead_letters
            self._write(topics.ledger.extend, outputs.records)
            self._write(topics.events.extend, outputs.events)
            self._write(topics.requests.extend, [*outputs.events, *outputs.controls])
        if self._faults.happens("checkpoint put off", 0.6):
            return
        checkpoint = engine.checkpoint()
        self._write(topics.ledger.extend, checkpoint.records)
        for table in ("nodes", "jobs", "objects"):
            self._write(
                lambda writes, table=table: write(getattr(topics, table), writes),
                getattr(checkpoint, table),
                table,
            )
        if self._faults.happens("crash before commit", 0.03):
            raise CrashError
        if not self.deposed:
            topics.committed = self._offset

    def _write(self, store, items, what="outputs"):
        if items and self._faults.happens(f"torn {what}", 0.01 if what == "outputs" else 0.1):
            store(self._faults.prefix(items))
            raise CrashError
        store(items)
