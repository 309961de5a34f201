"""`opvm merge`."""

from collections.abc import Collection
from pathlib import Path

from opvm.annotating.batches import Frame, View
from opvm.annotating.merging import Labels, Merged, Place, merge_labels, without_garbage_collection
from opvm.operations.changing import changing
from opvm.progress import Progress, silent


@without_garbage_collection()
def merge(
    dataset: Place,
    labels: Labels = (),
    *,
    quorum: int | None = None,
    classes: Place | None = None,
    drawn_on: Frame | None = None,
    view: View | None = None,
    sources: Collection[str] = (),
    progress: Progress = silent,
) -> Merged:
    """Take in folders or exports of labels and vote on their pairs. With none, vote again on every stored ballot.

    Labels given as {annotator: path} or "annotator=path" are that person's. `classes` is a class map. `drawn_on` and
    `view` say which picture the annotators had and what it showed, and `sources` which flights the files' stems are
    from; they are needed only where the files do not tell.
    """
    with changing(Path(dataset), "merge") as writer:
        merged = merge_labels(
            writer,
            labels,
            quorum=quorum,
            classes=classes,
            drawn_on=drawn_on,
            view=view,
            sources=sources,
            progress=progress,
        )
        writer.commit()
    return merged
