"""Every dashboard, by the name of its file."""

import json
from pathlib import Path

from tools.dashboards.capacity import CAPACITY
from tools.dashboards.health import HEALTH
from tools.dashboards.queues import QUEUES
from tools.dashboards.usage import EFFICIENCY, USAGE
from tools.dashboards.waste import WASTE

FOLDER = Path(__file__).parents[2] / "deploy" / "grafana" / "dashboards"


def rendered() -> dict[str, str]:
    boards = (USAGE, EFFICIENCY, CAPACITY, WASTE, QUEUES, HEALTH)
    return {f"{board['uid']}.json": json.dumps(board, indent=2) + "\n" for board in boards}
