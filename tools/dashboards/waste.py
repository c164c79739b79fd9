"""Why GPU-hours were wasted, and what they cost."""

from tools.dashboards.panels import bars, dashboard, table
from tools.dashboards.sql import CLUSTER, HOURS, RANGE, clipped, column_variable, hours_by, variable_filter

_ROWS = clipped("waste", variable_filter("cluster", "pool", "model"), "from_ms", "to_ms")
_SUMS = f"sum(gpus * {HOURS}) AS `GPU-hours`, sum(price * gpus * {HOURS}) AS Cost"


def _by(keys: str, condition: str = "true") -> str:
    return f"{RANGE} SELECT {keys}, {_SUMS} FROM {_ROWS} WHERE {condition} GROUP BY {keys} ORDER BY `GPU-hours` DESC"


WASTE = dashboard(
    "waste",
    "GPU waste",
    [
        CLUSTER,
        column_variable("pool", "Pool", "node_capacity"),
        column_variable("model", "Model", "node_capacity"),
    ],
    [
        bars("Wasted GPU-hours", "Each hour has one cause.", hours_by("cause", _ROWS), 15),
        table(
            "By cause",
            "`held-idle` and `lost-to-eviction` were allocated. The others add up to the unallocated hours.",
            _by("cause"),
            9,
        ),
        table("By pool and model", "The cost leaves out hours without a price.", _by("pool, model, cause")),
        table(
            "Hours that waiting jobs could have had",
            "Without this one cause, a job would have run on these GPUs.",
            _by("cause, reason, queue, pool", "winnable"),
        ),
    ],
)
