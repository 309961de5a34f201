"""Measure a dataset's boxes' offsets between the spectra, and send to review the pairs whose objects are far apart."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from opvm.arrays import Floats, Mask
from opvm.curation.batches import for_each
from opvm.dataset.notes import Notes
from opvm.dataset.offsets import BOXES_CHANGED, MEASURED, OFFSETS, is_too_far
from opvm.dataset.status import WRITTEN
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.imaging.stills import read_visible
from opvm.progress import Progress, silent
from opvm.registration.objects import object_offsets
from opvm.registration.transform import to_xy
from opvm.registration.views import Views
from opvm.upkeep.outcomes import ObjectOffsets
from opvm.upkeep.pictures import enlargement_of, masks_of_imports
from opvm.upkeep.stored import stored_digest

OBJECT_APART = "an object lies apart in the two images"

Row = Mapping[Any, Any]

_COLUMNS = """
    id rgb_path ir_path width height ir_width ir_height verdict error_px error_output_px labelled_on offsets_state
    object_issue object_issue_since
"""


def measure_offsets(
    writer: Writer, ids: Collection[str] = (), *, notes: Notes | None = None, progress: Progress = silent
) -> None:
    """Measure the pairs whose offsets are out of date, and those of `ids` that have none. The caller commits.

    With `notes` that last, all of `ids` are measured, but for those whose images and boxes are as noted there.
    """
    writer.outdate_moved_offsets()
    pairs, boxes = writer.pairs, writer.table("boxes")
    is_asked = among(pairs["id"], ids) & pairs["label_origin"].notna()
    is_due = (is_asked | pairs["offsets_state"].notna()) & (pairs["offsets_state"] != MEASURED).fillna(True)
    if notes is not None:
        is_due |= is_asked
    is_due &= pairs["rgb_path"].notna()
    if not is_due.any():
        return
    due = pairs[_COLUMNS.split()].assign(masks=masks_of_imports(writer.path, pairs))[is_due].to_dict("records")
    noted = writer.notebook.notes("object-offsets") if notes is None else notes
    rows_of = boxes.groupby("id").indices
    shapes, offsets = boxes[["cx", "cy", "w", "h"]].to_numpy(float), boxes[OFFSETS].to_numpy(float, copy=True)

    def measure(pair: Row) -> dict[str, Any]:
        rows = np.asarray(rows_of.get(pair["id"], ()), int)
        was_far = far_boxes(pair, shapes[rows], offsets[rows])
        if len(rows):
            offsets[rows] = _offsets(writer, noted, pair, shapes[rows])
        return _finding(pair, far_boxes(pair, shapes[rows], offsets[rows]), was_far, writer.manifest.generation + 1)

    findings = for_each(measure, due, "Measuring objects", progress)
    writer.set_table("boxes", boxes.assign(**dict(zip(OFFSETS, offsets.T, strict=True))))
    writer.update_pairs({pair["id"]: finding for pair, finding in zip(due, findings, strict=True)})


def far_boxes(pair: Row, shapes: Floats, offsets_px: Floats) -> Mask:
    """Which of a pair's boxes, given as cx, cy, w and h in fractions, send it to review."""
    if np.isnan(offsets_px).all():
        return np.zeros(len(shapes), bool)
    return is_too_far(shapes * np.tile([pair["width"], pair["height"]], 2), offsets_px, enlargement_of(pair))


def offset_lengths(pairs: pd.DataFrame, boxes: pd.DataFrame) -> Floats:
    """For each box of the pairs that are kept or in review, in its pair's pixels. NaN where it is not measured."""
    own = among(boxes["id"], pairs["id"][pairs["status"].isin(WRITTEN)].tolist())
    return np.asarray(np.hypot(*boxes.loc[own, OFFSETS].to_numpy(float).T))


def summarise_offsets(pairs: pd.DataFrame, boxes: pd.DataFrame) -> ObjectOffsets:
    lengths = offset_lengths(pairs, boxes)
    measured = lengths[np.isfinite(lengths)]
    median, p95, largest = np.percentile(measured, [50, 95, 100]).tolist() if len(measured) else (None,) * 3
    in_review = int((pairs["object_issue"].notna() & (pairs["status"] == "review")).sum())
    return ObjectOffsets(len(lengths), len(measured), median, p95, largest, int((measured > 2).sum()), in_review)


def _offsets(writer: Writer, notes: Notes, pair: Row, shapes: Floats) -> Floats:
    paths = [writer.next_image(pair[column]) for column in ("rgb_path", "ir_path")]
    drawn_on: Literal["rgb", "ir", "both"] = "rgb" if pd.isna(pair["labelled_on"]) else pair["labelled_on"]
    enlargement = enlargement_of(pair)

    def measure() -> Floats:
        try:
            views = Views(*(read_visible(path, grey=True) for path in paths), masks=pair["masks"]())
        except BadFileError:  # `opvm check` reports it
            return np.full((len(shapes), 2), np.nan)
        centres, sides = shapes[:, :2] * views.rgb_size_wh, shapes[:, 2:] * views.rgb_size_wh
        xyxy = np.hstack([centres - sides / 2, centres + sides / 2])
        return to_xy(object_offsets(views, xyxy, drawn_on=drawn_on, enlargement=enlargement)).round(2)

    return notes.once([*map(stored_digest, paths), shapes.tolist(), drawn_on, round(enlargement, 3)], measure)


def _finding(pair: Row, is_far: Mask, was_far: Mask, generation: int) -> dict[str, Any]:
    """It is dated, so that an earlier accept does not settle it. It keeps its date unless a new box is far off."""
    if not is_far.any():
        return {"offsets_state": MEASURED, "object_issue": None, "object_issue_since": None}
    has_new_box = pair["offsets_state"] == BOXES_CHANGED and (is_far & ~was_far).any()
    since = generation if pd.isna(pair["object_issue"]) or has_new_box else pair["object_issue_since"]
    return {"offsets_state": MEASURED, "object_issue": OBJECT_APART, "object_issue_since": since}
