"""Bringing pairs that someone else made into a dataset."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.errors import OpvmError
from opvm.operations.import_request import ImportRequest
from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent

if TYPE_CHECKING:
    from opvm.adapters.offers import Side
    from opvm.adapters.outcome import Imported
    from opvm.dataset.stamps import Watched
    from opvm.dataset.writing import Writer

KINDS = ("folder", "flir", "m3fd", "vedai", "dronevehicle", "llvip")

AnyPath = str | os.PathLike[str]


def import_dataset(
    kind: str,
    source: AnyPath | None,
    output: AnyPath,
    *,
    classes: AnyPath | None = None,
    recipe: AnyPath | None = None,
    rgb: AnyPath | None = None,
    ir: AnyPath | None = None,
    labels: AnyPath | None = None,
    class_list: AnyPath | None = None,
    with_labels: bool = True,
    labelled_on: Side | None = None,
    splits: AnyPath | None = None,
    split: bool = True,
    size: int | None = None,
    fold: int | None = None,
    convention: str | None = None,
    terms: str | None = None,
    link: bool = False,
    progress: Progress = silent,
) -> Imported:
    """Add the pairs under `source` to the dataset `output`, which is made if need be. See docs/importing.md."""
    if kind.lower() not in KINDS:
        raise OpvmError(f"opvm cannot import {kind!r}. The kinds are {', '.join(KINDS)}.")
    if source is None:
        if rgb is None or ir is None:
            raise OpvmError("Name the folder to import, or its two halves with --rgb and --ir.")
        source = os.path.commonpath([Path(rgb).absolute().parent, Path(ir).absolute().parent])
        with_labels = with_labels and labels is not None  # whatever else lies beside the two is not theirs
    paths = {"rgb": rgb, "ir": ir, "labels": labels, "class_list": class_list, "splits": splits}
    request = ImportRequest(
        kind.lower(),
        Path(source).absolute(),
        {name: Path(path) for name, path in paths.items() if path is not None},
        {"with_labels": with_labels, "labelled_on": labelled_on, "size": size, "fold": fold, "convention": convention},
        None if classes is None else Path(classes),
        None if recipe is None else Path(recipe),
        terms,
        split,
        link,
    )

    def inputs() -> Iterator[Watched]:
        from opvm.operations.taking_in import inputs_of

        return inputs_of(request)

    def work(writer: Writer) -> tuple[Imported, Imported | None]:
        from opvm.operations.taking_in import take_in

        return take_in(writer, request, progress)

    purpose = f"import {request.kind}"
    return unless_unchanged(Path(output), purpose, request, work, inputs=inputs, create=True, subject=request.source)
