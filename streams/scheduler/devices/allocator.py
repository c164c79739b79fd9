"""Where a pod's claims can be served, how well, and with which devices."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from streams.kube.gpu import GpuCatalog
from streams.kube.gpu.dialects.dra_slices import DIALECT
from streams.kube.selectors import matches_node_selector
from streams.model import ClusterInfo, NodeInfo, Shape, TaskInfo
from streams.model.devices import AllocatedClaim, ParsedClaim, PodClaims
from streams.model.resource import card_units
from streams.model.task import PIPELINED, CardShares
from streams.scheduler.cache.node_table import ChangeLog, Floats, Mask, NodeTable
from streams.scheduler.devices.catalog import advertises
from streams.scheduler.devices.pools import Pool
from streams.scheduler.devices.requests import for_resources
from streams.scheduler.devices.results import node_selector_of, result_of
from streams.scheduler.devices.search import STEPS, DeviceSearch, Solution
from streams.scheduler.devices.shapes import MOST_HOLDERS, claim_names
from streams.scheduler.devices.tracker import DeviceTracker
from streams.scheduler.devices.usage import Taken

_ANSWERS_KEPT = 128
# Once the search for some claims has run out of steps on this many nodes, it gets few on the others.
_LONG_SEARCHES, _FEW_STEPS = 8, 150
_PER_FALLBACK, _PER_LOSS, _PER_SPARE = 1000, 20, 1
_UNSUITED = "node(s) had no devices that suit the pod's claims"


class DeviceChoice(NamedTuple):
    allocated_claims: tuple[AllocatedClaim, ...]
    gpu_units: int
    """Of the devices that no other pod held before."""
    cards: CardShares


class _Answers:
    """The searches for one list of claims, by row."""

    def __init__(self, rows: int, basis: tuple[int, int, int]) -> None:
        self.basis = basis
        self.known: Mask = np.zeros(rows, np.bool_)
        self.gave_up: Mask = np.zeros(rows, np.bool_)
        self.scores: Floats = np.zeros(rows)
        self.solutions: dict[int, Solution | None] = {}


class DeviceAllocator:
    """Answers are cached by what is asked, and forgotten for the nodes whose devices or use have changed."""

    def __init__(self, cluster: ClusterInfo, table: NodeTable, gpus: GpuCatalog) -> None:
        self._table = table
        self.tracker = DeviceTracker(cluster, gpus)
        self._catalog, self._usage = self.tracker.catalog, self.tracker.usage
        self._log = ChangeLog()
        self._answers: OrderedDict[tuple[object, ...], _Answers] = OrderedDict()
        self._long_searches: tuple[bytes, int] = (b"", 0)

    def node_rule(self, shape: Shape, node: NodeInfo) -> str:
        """Return why a node could not serve a pod's claims even if no device were in use."""
        pod_claims = shape.devices
        if pod_claims is None:
            return ""
        if not all(_reaches(allocation, node) for allocation in pod_claims.allocated):
            return "node(s) were out of reach of an allocated claim"
        key, count = self._long_searches
        count = count if key == shape.node_rules else 0
        claims = [parsed for parsed, _ in pod_claims.claims]
        search = self._search(pod_claims, claims, node, lambda _: Taken(), count)
        if search.run():
            return ""
        if search.gave_up:
            self._long_searches = (shape.node_rules, count + 1)
            return ""
        warning = search.error or next(
            (pool.warning for pool in self._catalog.on_node(node) if pool.warning), ""
        )
        return f"{_UNSUITED} ({warning})" if warning else _UNSUITED

    def scores(self, task: TaskInfo, rows: Mask, *, future: bool) -> Floats:
        """Score these rows by how little the pod's devices would waste there. Others, and full ones, get -inf."""
        pod_claims, table = _claims_of(task), self._table
        claims, joined = self._split(task)
        rows = rows.copy()
        for allocation in joined:
            if not self._may_join(task, allocation, future):
                rows[:] = False
            for row in np.flatnonzero(rows).tolist():
                rows[row] = _reaches(allocation, table.node_at(row))
        answers = self._answers_for(pod_claims, claims, future)
        for row in np.flatnonzero(rows & ~answers.known).tolist():
            self._answer(answers, pod_claims, claims, row, future)
        scores = np.where(rows, answers.scores, -np.inf)
        for other, _ in self.tracker.unaccounted.values() if claims or pod_claims.extended else ():
            # It is only a matter of time, so nobody is evicted for it.
            if not future and other.node_name in table.row_of:
                scores[table.row_of[other.node_name]] = -np.inf
        return scores

    def fits(self, task: TaskInfo, row: int, *, future: bool) -> bool:
        return self.scores(task, np.arange(len(self._table.nodes)) == row, future=future).item(row) > -np.inf

    def rejections(self, task: TaskInfo, rows: Mask) -> list[tuple[str, Mask]]:
        """Return why some of these rows cannot serve the pod now: each cause with its rows."""
        if not task.shape.devices:
            return []
        full = rows & np.isinf(self.scores(task, rows, future=False))
        gave_up = self._answers_for(_claims_of(task), self._split(task)[0], False).gave_up
        return [
            ("node(s) had too many ways to combine devices, so the search gave up", full & gave_up),
            ("node(s) had too few free devices for the pod's claims", full),
        ]

    def dry_run(self, task: TaskInfo, row: int) -> Callable[[frozenset[str]], bool]:
        """Return a test of whether the pod's claims could be served on a row once some pods, by UID, have gone."""
        pod_claims, node, (claims, joined) = _claims_of(task), self._table.node_at(row), self._split(task)
        possible = all(
            _reaches(allocation, node) and self._may_join(task, allocation, True) for allocation in joined
        )

        def fits_without(uids: frozenset[str]) -> bool:
            taken_in = partial(self._usage.taken, future=True, without=uids)
            return (
                possible
                and self._search(pod_claims, claims, node, taken_in, _LONG_SEARCHES).run() is not None
            )

        return cache(fits_without)

    def choose(self, task: TaskInfo, row: int, *, future: bool) -> DeviceChoice:
        """Return the devices for a pod on a row that `scores` has accepted."""
        pod_claims, node, (claims, allocated_claims) = (
            _claims_of(task),
            self._table.node_at(row),
            self._split(task),
        )
        answers = self._answers_for(pod_claims, claims, future)
        if not answers.known[row]:
            answers.gave_up[:] = False
            self._answer(answers, pod_claims, claims, row, future)
        solution = answers.solutions[row]
        assert solution
        joined = {allocation.name for allocation in allocated_claims}
        names = [name for name in claim_names(task) if name not in joined]
        for number, parsed in enumerate(solution.claims):
            claim = None if parsed.extended else self.tracker.shapes.claim(task.namespace, names[number])
            name, uid = (claim.metadata.name, claim.metadata.uid) if claim else ("", "")
            picks = [pick for pick in solution.picks if pick.claim == number]
            results = [result_of(pick, uid or task.uid) for pick in picks]
            allocated_claims.append(
                AllocatedClaim(
                    name, uid, results, node_selector_of(picks, node.name), extended=parsed.extended
                )
            )
        shares: dict[str, Fraction] = {}
        for match in (pick.match for pick in solution.picks):
            if match.device.gpu and match.gpus:
                shares[match.device.gpu.card] = shares.get(match.device.gpu.card, 0) + match.gpus
        known = node.gpus.card_uuids[: node.gpus.cards] if node.gpus.dialect == DIALECT else ()
        cards = sorted(
            (known.index(card), card_units(share)) for card, share in shares.items() if card in known
        )
        return DeviceChoice(
            tuple(allocated_claims), card_units(sum(shares.values(), Fraction(0))), tuple(cards)
        )

    def _split(self, task: TaskInfo) -> tuple[list[ParsedClaim], list[AllocatedClaim]]:
        """Return the claims that need devices, and those that have them."""
        pod_claims = _claims_of(task)
        claims, joined = [], list(pod_claims.allocated)
        for parsed, uid in pod_claims.claims:
            if sharers := uid and self._usage.sharers.get(uid):
                joined.append(next(iter(sharers.values())))
            else:
                claims.append(parsed)
        return claims, joined

    def _may_join(self, task: TaskInfo, allocation: AllocatedClaim, future: bool) -> bool:
        sharers: Collection[TaskInfo] = self._usage.sharers.get(allocation.uid, ())
        claim = self.tracker.shapes.claim(task.namespace, allocation.name)
        holders = {each.uid for each in (*sharers, *(claim.status.reserved_for if claim else ()))}
        # The devices of a pipelined pod are not free yet.
        is_free = future or allocation.written or any(each.status is not PIPELINED for each in sharers)
        return is_free and len(holders - {task.uid}) < MOST_HOLDERS

    def _answers_for(self, pod_claims: PodClaims, claims: Sequence[ParsedClaim], future: bool) -> _Answers:
        table, log = self._table, self._log
        for pool in self._usage.changed:
            log.rows += [table.row_of[name] for name in self._catalog.nodes_of(pool) if name in table.row_of]
        self._usage.changed.clear()
        log.trim()
        key = (
            future,
            pod_claims.extended.key if pod_claims.extended else b"",
            *(parsed.key for parsed in claims),
        )
        basis, answers = (table.layout, table.node_log.position, log.position), self._answers.pop(key, None)
        if answers and answers.basis[0] == table.layout:
            for changed in (table.node_log.since(answers.basis[1]), log.since(answers.basis[2])):
                answers.known[slice(None) if changed is None else changed] = False
            answers.basis = basis
        else:
            answers = _Answers(len(table.nodes), basis)
        self._answers[key] = answers
        if len(self._answers) > _ANSWERS_KEPT:
            self._answers.popitem(last=False)
        return answers

    def _answer(
        self, answers: _Answers, pod_claims: PodClaims, claims: Sequence[ParsedClaim], row: int, future: bool
    ) -> None:
        taken_in, long_searches = partial(self._usage.taken, future=future), np.count_nonzero(answers.gave_up)
        search = self._search(pod_claims, claims, self._table.node_at(row), taken_in, int(long_searches))
        solution = answers.solutions[row] = search.run()
        answers.known[row], answers.gave_up[row] = True, search.gave_up
        answers.scores[row] = -np.inf if solution is None else -_waste(solution)

    def _search(
        self,
        pod_claims: PodClaims,
        claims: Sequence[ParsedClaim],
        node: NodeInfo,
        taken_in: Callable[[Pool], Taken],
        long_searches: int,
    ) -> DeviceSearch:
        if extended := pod_claims.extended:
            kept = {each.resource for each in extended.extended if not advertises(node, each.resource)}
            claims = [*claims, for_resources(extended, kept)] if kept else claims
        steps = STEPS if long_searches < _LONG_SEARCHES else _FEW_STEPS
        return DeviceSearch(claims, node, self._catalog.on_node(node), taken_in, steps)


def _claims_of(task: TaskInfo) -> PodClaims:
    assert task.shape.devices
    return task.shape.devices


def _reaches(allocation: AllocatedClaim, node: NodeInfo) -> bool:
    return not allocation.node_selector or matches_node_selector(
        allocation.node_selector, node.name, node.labels
    )


def _waste(solution: Solution) -> float:
    """Earlier alternatives count most, then the devices that are ruled out, then filling one node before the next."""
    loss = sum(pick.loss for pick in solution.picks)
    return _PER_FALLBACK * solution.fallbacks + _PER_LOSS * loss + _PER_SPARE * solution.spare
