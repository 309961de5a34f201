"""`opvm build`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.building.order import Order
from opvm.building.outcome import BuildResult
from opvm.dataset.stamps import Watched
from opvm.errors import InterruptionError, OpvmError
from opvm.operations.merge import label_inputs, merged_again
from opvm.operations.rerunning import unless_unchanged
from opvm.progress import Progress, silent
from opvm.upkeep.options import require_count

if TYPE_CHECKING:
    from opvm.annotating.batches import Frame
    from opvm.dataset.writing import Writer

PathLike = str | os.PathLike[str]


def build(
    sources: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    rgb: PathLike | None = None,
    ir: PathLike | None = None,
    log: PathLike | None = None,
    calib: PathLike | None = None,
    labels: Iterable[PathLike] = (),
    drawn_on: Frame | None = None,
    recipe: PathLike | None = None,
    rig: str | None = None,
    offset_s: float | None = None,
    ir_fps: float | None = None,
    min_new_view: float | None = None,
    count: int | None = None,
    tags: Mapping[str, str] | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> BuildResult:
    """Add flights to a dataset, making it if need be. The keywords are the options of `opvm build`.

    Each flight is committed on its own, and what the dataset has already is not built again. Nor is what an
    interrupted build had finished.
    """
    order = Order(
        sources=[Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources)),
        rgb=_path(rgb),
        ir=_path(ir),
        log=_path(log),
        calib=_path(calib),
        labels=[os.fspath(place) for place in ([labels] if isinstance(labels, str | os.PathLike) else labels)],
        drawn_on=drawn_on,
        recipe=_path(recipe),
        rig=rig,
        offset_s=offset_s,
        ir_fps=ir_fps,
        min_new_view=min_new_view,
        count=count,
        tags=dict(tags or {}),
    )
    if (rgb is None) != (ir is None):
        raise OpvmError("--rgb and --ir go together. Name both cameras' files, or neither.")
    if not order.sources and rgb is None:
        raise OpvmError("There is nothing to build. Give a folder as copied off the card, or --rgb and --ir.")
    if not all(math.isfinite(number) for number in (offset_s, ir_fps) if number is not None):
        raise OpvmError("The offset and the frame rate must be finite numbers.")
    require_count(count)
    work = partial(_work, order, scheduler, progress)
    return unless_unchanged(Path(output), "build", order, work, inputs=partial(_inputs, order), create=True)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _work(
    order: Order, scheduler: str | None, progress: Progress, writer: Writer
) -> tuple[BuildResult, BuildResult | None]:
    from opvm.building.build import build_into, why_empty
    from opvm.crews.cluster import cluster_at
    from opvm.crews.crew import Crew
    from opvm.operations.changing import conclude

    try:
        with nullcontext(Crew()) if scheduler is None else cluster_at(scheduler) as crew:
            result = build_into(writer, order, crew, progress)
        writer.commit()
        if fault := why_empty(writer, result):
            conclude(writer)  # the report shows why
            raise OpvmError(fault)
    except OpvmError as error:
        if not isinstance(error, InterruptionError):  # the same input would fail again
            writer.notebook.clear()
        raise
    files = writer.table("files")
    if (files["state"][files["source"].isin(result.flights)] == "unreadable").any():
        return result, None  # the next run tries them again
    return result, replace(result, new_pairs=0, merged=result.merged and merged_again(result.merged))


def _inputs(order: Order) -> Iterator[Watched]:
    from opvm.shipped import shipped_folder

    yield from map(Watched, [*order.sources, *order.named_files, *filter(None, [order.log, order.calib])])
    for path in [*order.named_files, *filter(None, [order.recipe])]:  # subtitles, logs and class maps lie beside them
        yield Watched(path.absolute().parent, deep=False)
    yield from label_inputs(order.labels, None)
    yield from (Watched(shipped_folder(name)) for name in ("pipelines", "annotations"))
