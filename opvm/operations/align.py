"""`opvm register DATASET`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent
from opvm.upkeep.outcomes import Alignment

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer


def register_dataset(dataset: str | os.PathLike[str], *, fix: bool = False, progress: Progress = silent) -> Alignment:
    """Register each stored pair, and record an import's offset as its error, and measure each box's offset.

    Only `fix` moves pixels: those of the image that the labels were not drawn on, and only where the measurement
    passes. It also lets exports move an import's boxes by their offsets.
    """

    def work(writer: "Writer") -> tuple[Alignment, Alignment]:
        from opvm.upkeep.aligning import align_pairs

        return align_pairs(writer, fix, progress)

    return unless_unchanged(Path(dataset), "register", fix, work)
