from typing import Any


class Scheduler:
    def __init__(self, *arguments: Any) -> None:
        raise NotImplementedError("shadow and bind modes are not written yet")
