"""`opvm split`."""

import os
from collections.abc import Sequence
from pathlib import Path

from opvm.dataset.status import WRITTEN
from opvm.errors import OpvmError
from opvm.operations.changing import changing
from opvm.progress import Progress, silent
from opvm.upkeep.splitting import Split, split_pairs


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
    with changing(Path(dataset), "split") as writer:
        if not writer.pairs["status"].isin(WRITTEN).any():
            raise OpvmError(f"{dataset} has no kept pairs to split. Add some with `opvm build` or `opvm import`.")
        result = split_pairs(
            writer, labelled_only=False, ratios=ratios, seed=seed, reshuffle=reshuffle, progress=progress
        )
        writer.commit()
    return result
