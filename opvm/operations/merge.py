"""`opvm merge`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.dataset.stamps import Watched
from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent

if TYPE_CHECKING:
    from opvm.annotating.batches import Frame, View
    from opvm.annotating.merging import Labels, Place
    from opvm.annotating.outcome import Merged
    from opvm.dataset.writing import Writer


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
    given = labels if isinstance(labels, Mapping) else [labels] if isinstance(labels, str | os.PathLike) else [*labels]

    def work(writer: Writer) -> tuple[Merged, Merged]:
        from opvm.annotating.merging import merge_labels, without_garbage_collection

        with without_garbage_collection():
            merged = merge_labels(
                writer,
                given,
                quorum=quorum,
                classes=classes,
                drawn_on=drawn_on,
                view=view,
                sources=sources,
                progress=progress,
            )
            writer.commit()
        return merged, merged_again(merged)

    places = [os.fspath(place) for place in (given.values() if isinstance(given, Mapping) else given)]
    names = list(given) if isinstance(given, Mapping) else None
    options = places, names, quorum, classes and os.fspath(classes), drawn_on, view, list(sources)
    return unless_unchanged(Path(dataset), "merge", options, work, inputs=lambda: label_inputs(places, classes))


def merged_again(merged: Merged) -> Merged:
    """What the same merge would report if run again at once."""
    return replace(merged, held=[], read=[replace(one, replaced=0) for one in merged.read])


def label_inputs(places: list[str], classes: Place | None) -> Iterator[Watched]:
    from opvm.annotating.batches import SLIP_NAME
    from opvm.dataset.layout import MANIFEST
    from opvm.labels.class_lists import CLASS_LIST_NAMES
    from opvm.shipped import shipped_folder

    for text in filter(None, (reading for place in places for reading in (place, place.partition("=")[2]))):
        path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111  `~NAME=labels` names no home folder
        yield Watched(path)
        for above in path.parents[:3]:  # a class list or a slip may lie there, unless it is a dataset's own
            yield Watched(above, deep=False, endings=(*CLASS_LIST_NAMES, SLIP_NAME, MANIFEST))
        if "labels" in (last := [part.lower() for part in path.parts[-2:]]):  # the pictures that came back with them
            beside = (
                "images" if lower == "labels" else part for lower, part in zip(last, path.parts[-2:], strict=True)
            )
            yield Watched(path.parent.parent.joinpath(*beside))
    if classes:
        yield from (Watched(Path(classes)), Watched(shipped_folder("annotations")))
