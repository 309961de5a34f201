"""`opvm dedup`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent
from opvm.upkeep.options import require_count, require_new_view
from opvm.upkeep.outcomes import Deduplicated

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer


def dedup(
    dataset: str | os.PathLike[str],
    *,
    min_new_view: float | None = None,
    count: int | None = None,
    progress: Progress = silent,
) -> Deduplicated:
    """Decide afresh which pairs are duplicates. With `count`, only that many of the rest stay: the most varied."""
    require_new_view(min_new_view)
    require_count(count)

    def work(writer: "Writer") -> tuple[Deduplicated, Deduplicated]:
        from opvm.upkeep.deduplicating import mark_afresh

        result = mark_afresh(writer, min_new_view, count, progress)
        return result, replace(result, restored=[])

    return unless_unchanged(Path(dataset), "dedup", (min_new_view, count), work)
