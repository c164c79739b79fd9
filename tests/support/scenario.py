"""Drives the real engine as a connector would, and collects what it says."""

from dataclasses import dataclass

import msgspec

from streams.engine import Engine, Outputs
from streams.kube.kinds import kind_of
from streams.kube.pruning import Pruner
from streams.messages import controls, events, frames
from streams.messages.base import encode
from streams.messages.records import Allocation, Mark
from streams.settings import Settings
from streams.timestamps import HOUR, SECOND, format_time
from tests.support.builders import at, bound, finished, terminating


@dataclass
class Outcome:
    """What one step gave."""

    outputs: Outputs

    def of(self, kind):
        return [each for each in (*self.outputs.events, *self.outputs.controls) if isinstance(each, kind)]

    @property
    def bindings(self):
        """Node by pod name."""
        return {each.pod: each.node for event in self.of(events.Placed) for each in event.data.placements}

    @property
    def waiting(self):
        """Reason by job name, for the jobs whose reason changed."""
        return {event.subject.partition("/")[2]: event.data.reason for event in self.of(events.Waiting)}

    @property
    def victims(self):
        return {each.pod for event in self.of(events.Preempted) for each in event.data.victims}


class Scenario:
    """A live cluster named `test`. Keywords beyond `config` are keys of the `scheduling` section."""

    def __init__(self, *manifests, mode="bind", start="08:00", config=None, **scheduling):
        self.settings = msgspec.convert({"scheduling": scheduling, **(config or {})}, Settings)
        self.mode, self.now = mode, at(start)
        self.objects = {}
        """The API server's state, by UID."""
        self.table, self.nodes_table, self.jobs_table = {}, {}, {}
        self.events, self.records, self.controls, self.dead_letters = [], [], [], []
        self.versions, self.unavailable = {}, {}
        self._pruner = Pruner(self.settings)
        self._term, self._sequence, self._starts = 1, 0, 1
        self.engine = Engine("test", self.settings, mode, "worker1")
        self.send(frames.Synced())
        self.first = self.apply(*manifests)

    @property
    def cluster(self):
        return self.engine.state.context.cluster

    def job(self, name):
        return next(job for job in self.cluster.jobs.values() if job.name == name)

    def pod(self, name):
        """The current manifest."""
        return next(m for m in self.objects.values() if m["kind"] == "Pod" and m["metadata"]["name"] == name)

    def apply(self, *manifests, time=None):
        """Show objects, or lists of them, in one frame, and run a cycle."""
        self._set_time(time)
        shown = []
        for each in _flat(manifests):
            known = self.objects.get(each["metadata"]["uid"], each)["metadata"]
            created = known.get("creationTimestamp") or format_time(self.now)
            each = {**each, "metadata": {"creationTimestamp": created, **each["metadata"]}}
            self.objects[each["metadata"]["uid"]] = each
            shown.append(self.event(frames.Put, each))
        return self.send(*shown)

    def delete(self, *subjects, time=None):
        """Each is a manifest or a pod's name."""
        self._set_time(time)
        gone = [self.pod(each) if isinstance(each, str) else each for each in _flat(subjects)]
        for each in gone:
            self.objects.pop(each["metadata"]["uid"], None)
        return self.send(*(self.event(frames.Delete, each) for each in gone))

    def advance(self, time):
        """To `HH:MM`, or by a number of seconds."""
        self._set_time(time if isinstance(time, str) else self.now + round(time * SECOND))
        return self.send()

    def confirm(self, outcome):
        """Show the pods of an outcome's decisions as bound and running, and its victims as terminating."""
        shown = []
        for event in outcome.of(events.Placed):
            for each in event.data.placements:
                made = bound(self.objects[each.uid], each.node, self.now)
                made["metadata"] = {
                    **made["metadata"],
                    "annotations": made["metadata"]["annotations"] | each.annotations,
                }
                shown.append(made)
        shown += [terminating(self.pod(name), self.now + 30 * SECOND) for name in sorted(outcome.victims)]
        return self.apply(*shown)

    def start(self, *manifests, time=None):
        """`apply`, then `confirm`. Returns the outcome with the decisions."""
        outcome = self.apply(*manifests, time=time)
        self.confirm(outcome)
        return outcome

    def finish(self, *names, time=None, phase="Succeeded"):
        self._set_time(time)
        return self.apply(*(finished(self.pod(name), self.now, phase) for name in _flat(names)))

    def restart(self, healthy=None):
        """A new worker that recovers from the `objects` table."""
        self._starts += 1
        self.engine = Engine(
            "test", self.settings, self.mode, f"worker{self._starts}", list(self.table.items())
        )
        return self.send(healthy=healthy)

    def new_connector(self):
        self._term, self._sequence = self._term + 1, 0

    def listing(self, kind="Pod"):
        """The events of a fresh list."""
        items = [self.event(frames.Put, each) for each in self.objects.values()]
        items = [each for each in items if each.kind == kind]
        name = f"list-{self._sequence}"
        return [frames.ListBegin(kind, name), *items, frames.ListEnd(kind, name, len(items))]

    def event(self, shape, each):
        kind = kind_of(each["apiVersion"], each["kind"])
        return shape(kind.name, msgspec.Raw(self._pruner.prune(kind, each)))

    def frame(self, *frame_events, healthy=None):
        self._sequence += 1
        frame = frames.Frame(
            cluster="test",
            term=self._term,
            sequence=self._sequence,
            time=self.now,
            healthy=healthy or self.now,
            versions=self.versions,
            unavailable=self.unavailable,
            events=list(frame_events),
        )
        return frames.decode_frame(encode(frame))

    def send(self, *frame_events, healthy=None):
        """One frame and a cycle. An epoch is answered at once."""
        total = Outputs()
        self._collect(total, self.engine.apply(self.frame(*frame_events, healthy=healthy)))
        self._collect(total, self.engine.schedule())
        for request in Outcome(total).of(controls.Epoch):
            answer = (frames.Acknowledged(request.epoch), *self.listing(), frames.Synced(request.epoch))
            self._collect(total, self.engine.apply(self.frame(*answer)))
            self._collect(total, self.engine.schedule())
        checkpoint = self.engine.checkpoint()
        self.records += checkpoint.records
        write(self.table, checkpoint.objects)
        write(self.nodes_table, checkpoint.nodes)
        write(self.jobs_table, checkpoint.jobs)
        return Outcome(total)

    def allocations(self):
        return best_allocations(self.records)

    def gpu_hours(self):
        mark = max(record.healthy for record in self.records if isinstance(record, Mark))
        return sum(gpu_hours(each, mark) for each in self.allocations())

    def last_wait(self, name):
        """The data of a job's latest `waiting` event."""
        return [
            e.data for e in self.events if isinstance(e, events.Waiting) and e.subject.endswith(f"/{name}")
        ][-1]

    def _collect(self, total, outputs):
        for part in ("events", "records", "controls", "dead_letters"):
            getattr(total, part).extend(getattr(outputs, part))
            getattr(self, part).extend(getattr(outputs, part))

    def _set_time(self, time):
        if time is not None:
            self.now = at(time) if isinstance(time, str) else time


def write(table, writes):
    for key, value in writes:
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value


def best_allocations(records):
    """What the warehouse keeps: the highest version of each allocation."""
    best = {}
    for record in records:
        if isinstance(record, Allocation):
            key = (record.uid, record.segment)
            if key not in best or record.version >= best[key].version:
                best[key] = record
    return [best[key] for key in sorted(best)]


def gpu_hours(record, mark):
    end = max(record.start, mark) if record.end is None else record.end
    return (end - record.start) * record.gpu_numerator / record.gpu_denominator / HOUR


def _flat(items):
    return [each for item in items for each in (item if isinstance(item, list | set | tuple) else [item])]
