"""Resample planned captures and write their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from opvm.arrays import Pixels
from opvm.building.job import Job
from opvm.building.registering import Planned, unreadable
from opvm.curation.glances import Glance
from opvm.curation.selecting import Outcome, select
from opvm.dataset.holding import hold_originals
from opvm.errors import BadFileError
from opvm.imaging.encoding import jpeg, lossless, preview
from opvm.imaging.stretch import stretch
from opvm.parallel import in_parallel
from opvm.progress import counting

GLANCE_WIDTH = 800
_Row = dict[str, Any]
_WRITTEN_ONLY = ("transform", "crop", "width", "height")


@dataclass(frozen=True)
class _Pictures:
    rgb: Pixels
    shrink: int
    values: Pixels
    ir: Pixels  # 8 bit


def store_all(job: Job, planned: Sequence[Planned]) -> list[_Row]:
    """Write every capture that registered. Returns their rows, in order."""

    def work(one: Planned) -> _Row:
        pictures = _read(job, one)
        return pictures if isinstance(pictures, dict) else _stored(job, one, pictures)

    return list(counting(in_parallel(work, planned), "Writing", len(planned), job.progress))


def store_distinct(job: Job, planned: Sequence[Planned]) -> list[_Row]:
    """The same, but duplicates and frames of low quality get only a preview."""
    held: dict[int, _Pictures] = {}
    rows: dict[int, _Row] = {}

    def look(one: Planned) -> _Row | tuple[_Pictures, Glance]:
        pictures = _read(job, one)
        if isinstance(pictures, dict):
            return pictures
        if not (one.framing or one.needs_rig):
            return _stored(job, one, pictures)
        return pictures, glance_of(cv2.cvtColor(pictures.rgb, cv2.COLOR_RGB2GRAY), pictures.ir)

    def glances() -> Iterator[tuple[int, Glance]]:
        for index, seen in enumerate(counting(in_parallel(look, planned), "Writing", len(planned), job.progress)):
            if isinstance(seen, dict):
                rows[index] = seen
            else:
                held[index], planned[index].row["light"] = seen[0], seen[1].light
                yield index, seen[1]

    def drop(index: int) -> None:
        rows[index] = _previewed(job, planned[index].row, held.pop(index))

    def finish(outcome: Outcome[int]) -> None:
        index = outcome.key
        if outcome.is_kept:
            rows[index] = _stored(job, planned[index], held.pop(index))
        else:
            twin = None if outcome.duplicate_of is None else planned[outcome.duplicate_of].row["id"]
            rows[index] |= {"duplicate_of": twin, "quality_issue": outcome.quality_issue}

    for _ in in_parallel(
        finish, select(glances(), min_new_view=job.settings.min_new_view, photos=True, on_dropped=drop)
    ):
        pass
    return [rows[index] for index in range(len(planned))]


def glance_of(grey: Pixels, ir: Pixels) -> Glance:
    shrink = max(round(grey.shape[1] / GLANCE_WIDTH), 1)
    return Glance.of(cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), ir)


def _read(job: Job, one: Planned) -> _Pictures | _Row:
    """The pictures, or the finished row of a capture that has none."""
    if one.row.get("skipped"):
        return one.row
    try:
        step = one.framing.step if one.framing else 1 if one.needs_rig else 4
        (rgb, shrink), values = one.capture.frames.visible(step), one.capture.frames.thermal().values
    except BadFileError as error:
        return one.capture.row | unreadable(job, error)
    return _Pictures(rgb, shrink, values, stretch(values, one.levels) if one.levels else values)


def _stored(job: Job, one: Planned, pictures: _Pictures) -> _Row:
    store, name, quality = job.writer.store, one.row["id"], job.settings.jpeg_quality
    if one.framing is None:
        if one.needs_rig:  # its card may be wiped by the time that a rig turns up
            hold_originals(job.writer, name, jpeg(pictures.rgb, 98), *lossless(pictures.values))
        return _previewed(job, one.row, pictures)
    row = one.row | {
        "rgb_path": store("images", f"{name}.jpg", jpeg(one.framing.visible(pictures.rgb, pictures.shrink), quality)),
        "ir_path": store("infrared", f"{name}.jpg", jpeg(one.framing.thermal(pictures.ir), quality)),
    }
    if one.levels and pictures.values.dtype != np.uint8:
        data, suffix = lossless(pictures.values)
        row["radiometric_path"] = store("radiometric", name + suffix, data)
        row["ir_low"], row["ir_high"] = one.levels
    return row


def _previewed(job: Job, row: _Row, pictures: _Pictures) -> _Row:
    path = job.writer.store("previews", f"{row['id']}.jpg", preview(pictures.rgb, pictures.ir))
    return {column: value for column, value in row.items() if column not in _WRITTEN_ONLY} | {"preview_path": path}
