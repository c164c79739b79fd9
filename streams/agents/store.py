"""The store of Faust's tables, which holds nothing: the engines have the rows."""

from collections.abc import Iterator
from typing import Any

from faust.stores.base import Store
from faust.types import TP


class ChangelogOnlyStore(Store[str, bytes]):
    """A table's changelog is read and written in batches, many times faster, through a ChangelogPartition."""

    def persisted_offset(self, tp: TP) -> int | None:
        return None

    def reset_state(self) -> None:
        """There is none."""

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def _refuse(self, *_: object, **__: object) -> Any:
        raise NotImplementedError("rows are read and written through a ChangelogPartition")

    __getitem__ = __setitem__ = __delitem__ = _refuse
    apply_changelog_batch = backup_partition = restore_backup = _refuse
