"""A history under random changes, beside a plain model of it that counts with no SQL."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from streams.settings.warehouse import RetentionSettings
from streams.timestamps import DAY, HOUR
from streams.warehouse.admin.backup import back_up, restore
from streams.warehouse.admin.clusters import DeleteCluster, RenameCluster
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.admin.settle import settle, settle_all
from tests.support.warehouse import allocation, at, mark, store_billing

# A block of the rollup ends on 27 February. Berlin's clocks change on 29 March.
FIRST = at("2026-02-26")
CREATED = [FIRST + day * DAY + hour * HOUR for day in range(4) for hour in (0, 1, 9, 17, 22, 23)]
ZONES = ("UTC", "Europe/Berlin", "Asia/Kathmandu")
USERS = ("alice", "bob", "carol")


class World:
    def __init__(self, warehouse, seed, folder):
        self.warehouse, self.random, self.backup = warehouse, random.Random(seed), folder / "backup.gz"
        self.pods, self.sent, self.marks, self.saved = {}, [], {}, None
        # Versions then stay apart until `merge`.
        warehouse.execute(
            "ALTER TABLE ledger_allocations MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1"
        )
        self.change_rules()
        self.store([self.new_pod(cluster) for cluster in ("east", "west") * 15])
        self.settle()

    def store(self, pods):
        new = {pod.cluster: at("2026-04-20") for pod in pods if pod.cluster not in self.marks}
        self.marks |= new
        self.warehouse.store([*pods, *(mark(when, name, live=True) for name, when in new.items())])
        self.sent += pods
        self.learn(pods)

    def learn(self, pods):
        for pod in pods:
            if pod.version >= self.pods.get((pod.cluster, pod.uid), pod).version:
                self.pods[pod.cluster, pod.uid] = pod

    def new_pod(self, cluster):
        pick, created = self.random.choice, self.random.choice(CREATED)
        start = created + pick([0, 1000, 5 * HOUR, 3 * DAY, -HOUR])
        return allocation(
            f"pod-{self.random.getrandbits(40)}",
            start,
            self.some_end(start),
            pick([0, 1, 8]),
            cluster=cluster,
            created=created,
            gpu_denominator=pick([1, 7]),
            cpu_milli=pick([0, 1500]),
            user=pick(USERS),
            namespace=pick(["ml", "nlp"]),
            pool=pick("ab"),
            labels=pick([[], ["x=1"], ["x=1", "y=2"]]),
            estimated=pick([False, True]),
        )

    def some_end(self, start):
        length = self.random.choice([None, 0, HOUR, 2 * HOUR, 7 * HOUR, DAY, 9 * DAY, 30 * DAY, 40 * DAY])
        return None if length is None else start + length

    def some_pod(self):
        return self.random.choice(list(self.pods.values()) or [self.new_pod("east")])

    def add_late_row(self):
        self.store([self.new_pod(self.random.choice(["east", "west"]))])

    def add_version(self):
        """It may be older, newer or of the same version as the stored one."""
        pod, pick = self.some_pod(), self.random.choice
        change = pick([{"end": self.some_end(pod.start)}, {"user": pick(USERS)}, {"gpu_numerator": 3}])
        self.store([replace(pod, version=max(0, pod.version + pick([-1, 0, 1, 1])), **change)])

    def close_open(self):
        opened = [pod for pod in self.pods.values() if pod.end is None][:1]
        self.store([replace(pod, version=pod.version + 1, end=pod.start + 2 * DAY) for pod in opened])

    def deliver_again(self):
        self.store(self.random.sample(self.sent, 3))

    def add_twin(self):
        self.store([replace(self.some_pod(), cluster="copy")])

    def advance(self):
        self.marks = {name: when + 7 * HOUR for name, when in self.marks.items()}
        self.warehouse.store([mark(when, name, live=True) for name, when in self.marks.items()])

    def change_rules(self):
        pick = self.random.choice
        self.zone, self.dearer, self.joined = (
            pick(ZONES),
            pick(["2026-02-28", "2026-04-01"]),
            pick(["2026-03-02", "2026-03-30"]),
        )
        prices = [{"gpuHour": 2}, {"gpuHour": 3, "from": self.dearer}, {"gpuHour": 5, "pool": "b"}]
        teams = [{"name": "vision", "namespaces": ["ml"], "from": self.joined}]
        store_billing(self.warehouse, {"timezone": self.zone, "prices": prices, "teams": teams})

    def merge(self):
        for table in "ledger_allocations", "derived_days":
            self.warehouse.execute(f"OPTIMIZE TABLE {table} FINAL")

    def expire(self):
        apply_retention(self.warehouse, RetentionSettings(allocations="51d"))
        cutoffs = {name: (when - 51 * DAY) // DAY * DAY for name, when in self.marks.items()}
        self.pods = {
            key: pod for key, pod in self.pods.items() if pod.end is None or pod.end >= cutoffs[pod.cluster]
        }

    def delete_cluster(self):
        name = "copy" if "copy" in self.marks else "west"
        self.warehouse.change(DeleteCluster(name))
        self.marks.pop(name, None)
        self.pods = {key: pod for key, pod in self.pods.items() if pod.cluster != name}

    def rename_cluster(self):
        if "west" in self.marks and "south" not in self.marks:
            self.warehouse.change(RenameCluster("west", "south"))
            self.marks["south"] = self.marks.pop("west")
            moved = [self.pods.pop(key) for key in list(self.pods) if key[0] == "west"]
            self.learn([replace(pod, cluster="south") for pod in moved])

    def back_up_or_restore(self):
        if not self.saved:
            back_up(self.warehouse, self.backup, lambda _: None)
            self.saved = dict(self.pods), dict(self.marks)
            return
        restore(self.warehouse, self.backup, lambda _: None)
        (pods, marks), self.saved = self.saved, None
        for key, pod in pods.items():
            stale = pod.end is None and key not in self.pods and self.marks.get(key[0], 0) > marks[key[0]]
            self.learn([replace(pod, end=marks[key[0]], estimated=True) if stale else pod])
        self.marks = marks | {name: max(when, marks.get(name, 0)) for name, when in self.marks.items()}

    def settle(self):
        settle_all(self.warehouse)

    def crash_while_settling(self):
        self.add_version()
        list(islice(settle(self.warehouse), 1))

    def store_while_two_settle(self):
        self.add_late_row()
        with ThreadPoolExecutor(2) as pool:
            settling = [pool.submit(self.settle) for _ in range(2)]
            for _ in range(4):
                self.add_version()
            for each in settling:
                each.result()

    def steps(self):
        """Each kind of change once, and the common ones more often, in a random order."""
        common = [self.add_late_row, self.add_version, self.close_open, self.deliver_again, self.change_rules]
        steps = [
            *common * 2,
            *(self.add_version, self.add_twin, self.advance, self.merge, self.expire, self.delete_cluster),
            *(self.rename_cluster, self.back_up_or_restore, self.back_up_or_restore),
            *(self.crash_while_settling, self.store_while_two_settle),
        ]
        self.random.shuffle(steps)
        return steps

    def has_twins(self):
        return len({uid for _, uid in self.pods}) < len(self.pods)

    def count(self, start, end, zone, period, key, cluster, team):
        """Each measure by period and key, counted day by day."""
        totals, billing = Counter(), ZoneInfo(self.zone)
        for pod in self.pods.values():
            now, stop = (
                max(start, pod.start),
                min(end, self.marks[pod.cluster] if pod.end is None else pod.end),
            )
            while now < stop and cluster in (None, pod.cluster):
                days = [datetime.fromtimestamp(now / 1000, each) for each in (ZoneInfo(zone), billing)]
                next_days = (datetime.combine(day.date() + timedelta(1), time(), day.tzinfo) for day in days)
                until = min(stop, *(int(day.timestamp()) * 1000 for day in next_days))
                hours, billed, now = (until - now) / HOUR, f"{days[1]:%F}", until
                own_team = "vision" if pod.namespace == "ml" and billed >= self.joined else "(none)"
                if team not in (None, own_team):
                    continue
                held = hours * pod.gpu_numerator / pod.gpu_denominator
                price = 5 if pod.pool == "b" else 3 if billed >= self.dearer else 2
                name = {"daily": f"{days[0]:%F}", "monthly": f"{days[0]:%Y-%m}", "total": "total"}[period]
                values = {"user": [pod.user], "team": [own_team], "label": pod.labels or ["(none)"]}[key]
                for value in values:
                    totals[name, value, "gpuHours"] += held
                    totals[name, value, "cost"] += held * price
                    totals[name, value, "cpuHours"] += hours * pod.cpu_milli / 1000
                    totals[name, value, "estimatedGpuHours"] += held * pod.estimated
        return dict(totals)
