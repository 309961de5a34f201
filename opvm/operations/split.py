"""`opvm split`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.errors import OpvmError
from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent
from opvm.upkeep.outcomes import Split

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer


def split(
    dataset: str | os.PathLike[str],
    *,
    ratios: Sequence[float] | None = None,
    seed: int | None = None,
    reshuffle: bool = False,
    progress: Progress = silent,
) -> Split:
    """Give a split to every usable pair that has none, labelled or not.

    Only `reshuffle` moves the others, or adds to a public set's official split.
    The ratios and the seed are stored for later flights. They start as 7:2:1 and 0.
    """
    shares = None if ratios is None else list(ratios)

    def work(writer: "Writer") -> tuple[Split, Split]:
        from opvm.dataset.status import WRITTEN
        from opvm.upkeep.splitting import split_pairs

        if not writer.pairs["status"].isin(WRITTEN).any():
            raise OpvmError(f"{dataset} has no kept pairs to split. Add some with `opvm build` or `opvm import`.")
        result = split_pairs(
            writer, labelled_only=False, ratios=shares, seed=seed, reshuffle=reshuffle, progress=progress
        )
        return result, result if reshuffle else split_pairs(writer, labelled_only=False)

    return unless_unchanged(Path(dataset), "split", (shares, seed, reshuffle), work)
