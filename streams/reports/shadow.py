"""What shadow mode would have done differently, by team and by job."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from streams.answers.keys import NONE
from streams.answers.query import ReportQuery
from streams.answers.waste import Difference, ShadowReport, Verdict
from streams.kube.gpu.catalog import SHARING_DIALECTS
from streams.kube.gpu.dialects import gpushare, kai, topology
from streams.reports.pivot import Pivot
from streams.reports.totals import Numbers, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.waste import shadow_verdicts

# A pod that is bound before a cycle has seen it gets no decision, but its dialect alone may rule it out.
_NEVER_BOUND = sorted({*SHARING_DIALECTS, kai.DIALECT, topology.DIALECT} - {gpushare.ALIBABA.dialect})
_ORDER = {verdict: place for place, verdict in enumerate(get_args(Verdict))}


@dataclass(slots=True)
class _Sum:
    charged: Numbers = field(default_factory=lambda: np.zeros(3))
    runs: set[tuple[str, str]] = field(default_factory=set)
    reasons: Counter[str] = field(default_factory=Counter)


def shadow_report(warehouse: Warehouse, billing: BillingSettings, query: ReportQuery) -> ShadowReport:
    """A decision counts whole in the range in which it was made, at the team and price of that time."""
    pivot = Pivot(warehouse.with_all_load(), billing, query, ["team", "cluster"], "team", ["node_capacity"])
    if pivot.cuts and query.bounds()[1] is None:
        pivot.cuts[-1] += 1  # A decision may be the very last thing known.
    table = shadow_verdicts(warehouse, pivot.selection(), _NEVER_BOUND)
    charged = charges(table["gpu_ms"], pivot.prices(table))
    alike, sums = Counter[str](), defaultdict[tuple[str, Verdict, str | None], _Sum](_Sum)
    names = ("slice", "cluster", "namespace", "user", "job", "job_uid", "outcome", "why", "pods")
    for amounts, number, cluster, namespace, user, job, run, verdict, why, pods in zip(
        charged.T, *(table[name] for name in names), strict=True
    ):
        if verdict not in _ORDER:
            alike[verdict] += int(pods)
            continue
        team = pivot.team(number, namespace, user) or NONE
        for total in sums[team, verdict, None], sums[team, verdict, f"{namespace}/{job}"]:
            total.charged += amounts
            total.runs.add((cluster, run))
            total.reasons[why] += int(pods)
    rows = sorted(
        _differences(sums), key=lambda row: (row.team, _ORDER[row.verdict], -row.gpu_hours, row.job or "")
    )
    return ShadowReport(
        currency=pivot.tariff.rules.currency,
        teams=[row for row in rows if row.job is None],
        jobs=[row for row in rows if row.job is not None],
        same_pods=alike["same"],
        undecided_pods=alike["undecided"],
    )


def _differences(sums: dict[tuple[str, Verdict, str | None], _Sum]) -> Iterator[Difference]:
    for (team, verdict, job), total in sums.items():
        reasons = total.reasons
        yield Difference(
            team=team,
            verdict=verdict,
            job=job,
            jobs=len(total.runs),
            pods=reasons.total(),
            gpu_hours=float(hours(total.charged)),
            cost=float(cost(total.charged)) if total.charged[0] else None,
            unpriced_gpu_hours=float(unpriced_hours(total.charged)),
            reasons=sorted(filter(None, reasons), key=lambda reason: (-reasons[reason], reason)),
        )
