"""`opvm export --to labelimg`."""

import os
from collections.abc import Sequence
from pathlib import Path

from opvm.annotating.batches import View
from opvm.annotating.handing_out import Handout, write_batches
from opvm.operations.changing import changing
from opvm.progress import Progress, silent


def hand_out(
    dataset: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    annotators: int | str | Sequence[str] | None = None,
    overlap: float | None = None,
    batch: int | None = None,
    view: View = "blend",
    review: bool = False,
    progress: Progress = silent,
) -> Handout:
    """Without `annotators`, `output` gets every pair and the labels that it has.

    With a number or names, each person gets a folder of at most `batch` unlabelled pairs that nobody was given yet, and
    the share `overlap` of those goes to everyone. With `review` they get labelled pairs that they did not label.
    """
    with changing(Path(dataset), "hand out") as writer:
        result = write_batches(
            writer,
            Path(output),
            annotators=annotators,
            overlap=overlap,
            batch=batch,
            view=view,
            review=review,
            progress=progress,
        )
        writer.commit()
    return result
