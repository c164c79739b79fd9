"""One fuzzing run: a small cluster in bind mode gets corrupted objects or frames, and is then emptied."""

import json
import random
from contextlib import suppress

import msgspec

from streams.errors import InvalidInputError
from streams.kafka.topics import MAX_RECORD_BYTES
from streams.kube.kinds import kind_of
from streams.messages import events, frames
from streams.messages.base import encode
from streams.messages.controls import decode_control
from streams.messages.records import DeadLetter, decode_record
from tests.fuzz.corpus import CLUSTERS
from tests.fuzz.mutation import garbled, mutated, with_numeral
from tests.support.builders import bound, node, pod
from tests.support.scenario import Scenario

_DECODERS = {
    "records": decode_record,
    "events": events.decode_event,
    "controls": decode_control,
    "dead_letters": msgspec.json.Decoder(DeadLetter).decode,
}


class Session(Scenario):
    def __init__(self, seed):
        super().__init__()
        self.chance = random.Random(seed)
        self.manifests = self.chance.choice(CLUSTERS)
        self.refusals = 0

    def spoil_objects(self):
        chance, manifests = self.chance, self.manifests
        chosen = chance.choices(manifests, k=chance.choice((1, 1, 2, 3)))
        self._show(
            *(self._spoilt(each) if each in chosen and chance.random() < 0.7 else each for each in manifests)
        )
        for _ in range(3):
            original = chance.choice(chosen)
            current = self.objects.get(original["metadata"]["uid"], original)
            self._show(self._spoilt(chance.choice((original, current))))
            self._go_on()
        self.restart()
        if all(each["kind"] == "Pod" for each in chosen):
            self._check_that_others_are_served()
        self._check_that_everything_can_go()

    def spoil_a_crowd(self):
        """Many pods alike, since amounts that are harmless alone may not be so in a sum."""
        chance = self.chance
        self._show(*self.manifests)
        model = chance.choice([each for each in self.manifests if each["kind"] == "Pod"])
        model, size = with_numeral(model, chance), chance.choice((1, 2, 2, 2, 140))
        if chance.random() < 0.5:
            marks = {"slotstream/gang": "crowd", "slotstream/gang-size": str(size)}
            model["metadata"]["annotations"] = marks | model["metadata"]["annotations"]
        names = [f"copy-{index}" for index in range(size)]
        self._show(*(model | {"metadata": model["metadata"] | {"name": name, "uid": name}} for name in names))
        self._go_on()
        self.restart()
        self._check_that_others_are_served()
        self._check_that_everything_can_go()

    def spoil_frames(self):
        chance = self.chance
        outcome = self.apply(self.manifests)
        for _ in range(3):
            content = encode(self.frame(*chance.sample(self._frame_events(outcome), 3)))
            with suppress(ValueError):
                spoilt = json.dumps(mutated(json.loads(content), chance)).encode()
                content = spoilt if chance.random() < 0.8 else garbled(content, chance)
            try:
                frame = frames.decode_frame(content)
            except (ValueError, RecursionError):
                self.refusals += 1
            else:
                outputs = self.engine.apply(frame)
                for part in _DECODERS:
                    getattr(self, part).extend(getattr(outputs, part))
            self._go_on()
        self.restart()

    def check_messages(self):
        for part, decode in _DECODERS.items():
            for message in getattr(self, part):
                content = encode(message)
                assert len(content) < MAX_RECORD_BYTES, f"{type(message).__name__} of {len(content)} bytes"
                decode(content)

    def _spoilt(self, manifest):
        identity = {key: manifest[key] for key in ("apiVersion", "kind")}
        return mutated(manifest, self.chance, kind_of(*identity.values()).fields) | identity

    def _show(self, *manifests):
        """As the connector does. What it passes on is remembered, for lists and bindings."""
        shown = []
        for manifest in manifests:
            try:
                shown.append(event := self.event(frames.Put, manifest))
            except InvalidInputError:
                self.refusals += 1
                continue
            pruned = json.loads(bytes(event.object)) | {key: manifest[key] for key in ("apiVersion", "kind")}
            self.objects[pruned["metadata"]["uid"]] = pruned
        outcome = self.send(*shown)
        placed = [each for event in outcome.of(events.Placed) for each in event.data.placements]
        if placed and self.chance.random() < 0.6:
            pods = [(self.objects[each.uid], each.node) for each in placed]
            self._show(*(bound(made, name, self.now) for made, name in pods if made["kind"] == "Pod"))

    def _go_on(self):
        action = self.chance.random()
        if action < 0.2:
            self.restart()
        elif action < 0.35 and self.objects:
            self.delete(self.chance.choice(list(self.objects.values())))
        else:
            self.advance(self.chance.choice((1, 10, 400, 90_000)))

    def _frame_events(self, outcome):
        subject = self.chance.choice(list(self.objects.values()) or self.manifests)
        put = self.event(frames.Put, subject)
        refused = [frames.Refusal(uid, "no") for uid in self.objects]
        past = frames.PastUse("default", "ml", 1e6, {"daily": 1e6, "weekly": 1e6, "monthly": 1e6})
        return [
            *(put, put, self.event(frames.Delete, subject), frames.Delete(put.kind, put.object, self.now)),
            frames.Unreadable(put.kind, subject["metadata"]["uid"], "unreadable"),
            *(frames.ListBegin(put.kind, "list"), frames.ListEnd(put.kind, "list", 0)),
            *(frames.Acknowledged("other"), frames.Synced("other"), frames.Clock(self.now), frames.Cycle()),
            *(frames.BindResult(event.id, refused) for event in outcome.of(events.Placed)),
            *(frames.EvictResult(event.id, refused) for event in outcome.of(events.Preempted)),
            frames.UsageSnapshot(self.now, [past]),
        ]

    def _check_that_others_are_served(self):
        own = {"example.com/own": 1}
        fence = [{"key": "bystander", "value": "only", "effect": "NoSchedule"}]
        home = node("home", 0, resources=own, taints=fence)
        bystander = pod("bystander", 0, namespace="elsewhere", resources=own, tolerations=fence)
        assert self.apply(home, bystander).bindings.get("bystander") == "home"

    def _check_that_everything_can_go(self):
        unwatched = {"Cursor", "Run", "ReleasedClaim", "Deadlines"}
        kinds = sorted({key.split("/")[1] for key in self.table} - unwatched)
        self.send(
            *(each for kind in kinds for each in (frames.ListBegin(kind, ""), frames.ListEnd(kind, "", 0)))
        )
        self.advance(1)  # A released claim is kept until the pod watch has passed its release.
        rows = dict(self.table)
        if deadlines := rows.pop("test/Deadlines/", None):
            # A gain by eviction is remembered beyond its job, which may be made anew.
            assert list(json.loads(deadlines)["object"]) == ["gains"]
        assert (list(rows), self.nodes_table, self.jobs_table) == (["test/Cursor/"], {}, {})
        assert [each.pod for each in self.allocations() if each.end is None] == []


def play(story, seed):
    """`story` is a method of Session."""
    session = Session(seed)
    story(session)
    session.check_messages()
    return session
