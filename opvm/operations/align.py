"""`opvm register DATASET`."""

import os
from pathlib import Path

from opvm.operations.changing import changing
from opvm.progress import Progress, silent
from opvm.upkeep.aligning import Alignment, align_pairs


def register_dataset(dataset: str | os.PathLike[str], *, fix: bool = False, progress: Progress = silent) -> Alignment:
    """Register each stored pair afresh, and record an import's offset as its error. Only `fix` moves pixels.

    It moves the image that the labels were not drawn on, and only where the measurement passes.
    """
    with changing(Path(dataset), "register") as writer:
        result = align_pairs(writer, fix, progress)
        writer.commit()
    return result
