"""Every dashboard, by the name of its file."""

import json
from pathlib import Path

from deploy.grafana.capacity import CAPACITY
from deploy.grafana.health import HEALTH
from deploy.grafana.queues import QUEUES
from deploy.grafana.usage import EFFICIENCY, USAGE

FOLDER = Path(__file__).parent / "dashboards"


def rendered() -> dict[str, str]:
    boards = (USAGE, EFFICIENCY, CAPACITY, QUEUES, HEALTH)
    return {f"{board['uid']}.json": json.dumps(board, indent=2) + "\n" for board in boards}
