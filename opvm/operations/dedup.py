"""`opvm dedup`."""

import os
from pathlib import Path

from opvm.errors import OpvmError
from opvm.operations.changing import changing
from opvm.progress import Progress, silent
from opvm.upkeep.deduplicating import Deduplicated, mark_afresh, require_count


def dedup(
    dataset: str | os.PathLike[str],
    *,
    min_new_view: float | None = None,
    count: int | None = None,
    progress: Progress = silent,
) -> Deduplicated:
    """Decide afresh which pairs are duplicates. With `count`, only that many of the rest stay: the most varied."""
    if min_new_view is not None and not 0 < min_new_view <= 1:
        raise OpvmError(f"min_new_view is a share of the view, so it cannot be {min_new_view}. Give 0.01 to 1.")
    require_count(count)
    with changing(Path(dataset), "dedup") as writer:
        result = mark_afresh(writer, min_new_view, count, progress)
        writer.commit()
    return result
