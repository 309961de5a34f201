"""Carry out a reviewer's mend, and take one back."""

from contextlib import suppress
from functools import partial

import cv2
import numpy as np

from opvm.arrays import Complexes, Pixels
from opvm.dataset.geometry import framing_of
from opvm.dataset.journal import IDENTITY, Decision, Edit, Mend
from opvm.dataset.layout import stored_file
from opvm.dataset.reading import Dataset
from opvm.dataset.settings import Settings
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError, OpvmError
from opvm.imaging.encoding import like
from opvm.imaging.stills import read_thermal, read_visible
from opvm.imaging.stretch import stretch
from opvm.registration.framing import resampled
from opvm.registration.transform import HALF_PIXEL, Transform, to_complex, to_xy
from opvm.review import restoring
from opvm.review.corrections import Measured, as_transform, measure
from opvm.review.originals import originals
from opvm.review.rows import Row, geometry_of
from opvm.upkeep.moving import WORTH_MOVING_PX, Pinned, move_image
from opvm.upkeep.pictures import enlargement_of

BOTH_PINNED = "Its boxes were drawn on both pictures, so neither may move. Accept it as it is, or reject it."
MOVED_SINCE = "The pair was moved by someone else meanwhile. Look at it again."
_IMAGES = ("rgb_path", "ir_path")

_overhanging = partial(resampled, may_overhang=True)


def carry_out(writer: Writer, data: Dataset, pair: Row, decision: Decision, pinned: Pinned) -> tuple[Row, Edit]:
    """Gives the columns to update. An OpvmError leaves the writer as it was."""
    mend, edit = decision.mend, Edit(step=decision.step, pinned=pinned)
    assert mend
    if mend.seen != geometry_of(pair):
        raise OpvmError(MOVED_SINCE)
    if mend.placement:
        staged = restoring.stage(data, pair, mend.placement)
        measured = measure(cv2.cvtColor(staged.rgb, cv2.COLOR_RGB2GRAY), staged.ir)
        columns, enlargement = restoring.store(writer, pair, staged), staged.framing.enlargement
    else:
        grey, ir = (read_visible(stored_file(data.path, pair[column]), grey=True) for column in _IMAGES)
        measured = measure(grey, ir, mend.matrix)
        is_measured_neighbour = decision.action == "mend" and measured and measured.is_firm
        worth_moving_px = WORTH_MOVING_PX * enlargement_of(pair)
        if measured and is_measured_neighbour and measured.unmended_px < max(measured.error_px, worth_moving_px):
            return {}, edit  # its own tie points say that it lies well as it is
        columns, enlargement = _moved(writer, data, pair, mend, edit, pinned), enlargement_of(pair)
    columns |= _findings(data, decision, measured, enlargement)
    edit.before = {name: pair[name].tolist() if hasattr(pair[name], "tolist") else pair[name] for name in columns}
    edit.after = geometry_of(pair | columns)
    return columns, edit


def why_it_stays(pair: Row, edit: Edit, pinned: Pinned) -> str:
    """Why a mend cannot be taken back, or an empty text."""
    if edit.after and edit.after != geometry_of(pair):
        return f"{pair['id']} was moved again since. Mend it anew."
    if edit.after and pinned != edit.pinned:
        return f"{pair['id']} was handed out or labelled since, so its pictures stay as they are."
    return ""


def take_back(writer: Writer, pair: Row, edit: Edit) -> Row:
    copies = {path: stored_file(writer.path, backup).read_bytes() for path, backup in edit.backups.items()}
    for path, content in copies.items():
        writer.replace_image(path, content)
    added = [pair[column] for column in (*_IMAGES, "radiometric_path") if edit.before.get(column, "") is None]
    writer.discard([path for path in (*edit.backups.values(), *added) if stored_file(writer.path, path).exists()])
    return edit.before


def _findings(data: Dataset, decision: Decision, measured: Measured | None, enlargement: float) -> Row:
    settings, error = data.manifest.settings or Settings(), measured.error_px if measured else np.nan
    limit = settings.max_error_px * (enlargement if settings.error_grid == "thermal" else 1)
    issue = None
    if decision.action == "mend":
        issue = f"{decision.by} mended it like a neighbouring frame"
    elif not (measured and measured.is_firm and error < limit):
        issue = f"{decision.by} placed it by eye, and its tie points do not confirm that"
    errors = {
        "error_px": error / enlargement,
        "error_output_px": error,
        "tie_points": len(measured.ties) if measured else 0,
        "error_basis": "tie points" if measured else "assumed",
        "misaligned_region": None,
    }
    return errors | {"verdict": "review" if issue else "pass", "registration_issue": issue}


def _moved(writer: Writer, data: Dataset, pair: Row, mend: Mend, edit: Edit, pinned: Pinned) -> Row:
    size = pair["width"], pair["height"]
    correction = as_transform(mend.matrix, size)
    moving = [column for column in _IMAGES if column != f"{pinned}_path"]
    old = {pair[column]: stored_file(data.path, pair[column]).read_bytes() for column in moving}
    columns = move_image(writer, pair, correction, pinned) if mend.matrix != IDENTITY else {}
    if columns is None:
        raise OpvmError(BOTH_PINNED if pinned else "The two pictures share too little of their views this way.")
    for path, content in old.items():
        edit.backups[path] = f"unmended/{edit.step}-{path.replace('/', '-')}"
        writer.replace_image(edit.backups[path], content)
    quality = (data.manifest.settings or Settings()).jpeg_quality
    for column in moving:
        with suppress(BadFileError):  # without its original, the stored picture was moved
            if (picture := _from_original(data, pair | columns, column)) is not None:
                writer.replace_image(pair[column], like(pair[column], picture, quality))
    return columns


def _from_original(data: Dataset, pair: Row, column: str) -> Pixels | None:
    """One of a mended pair's pictures, resampled only once."""
    framing = framing_of(pair | {"crop": np.array(pair["crop"])}, data.manifest) if pair["crop"] is not None else None
    if framing is None:
        return None

    def in_rgb(points: Complexes) -> Complexes:
        return to_complex(framing.output_to_rgb(to_xy(points)))

    def thermal(values: Pixels) -> Pixels:
        picture = values if values.dtype == np.uint8 else stretch(values, (pair["ir_low"], pair["ir_high"]))
        return _overhanging(
            picture, lambda at: framing.transform.backward(in_rgb(at)), framing.size_wh, 1 / framing.enlargement
        )

    if column == "ir_path" and pair["radiometric_path"]:
        return thermal(read_thermal(stored_file(data.path, pair["radiometric_path"])).values)
    if data.manifest.sources[pair["source"]].kind != "flight":  # an importer may have cropped or converted its files
        return None
    with originals(data, pair) as frames:
        if column == "ir_path":
            return thermal(frames.thermal().values)
        rgb, shrink = frames.visible(framing.step)
    if pair["rgb_correction"] is None:
        return framing.visible(rgb, shrink)
    correction = Transform(np.array(pair["rgb_correction"]), framing.size_wh, framing.size_wh)
    step = framing.step / shrink
    return _overhanging(
        rgb, lambda at: (in_rgb(correction.forward(at)) + HALF_PIXEL) / shrink - HALF_PIXEL, framing.size_wh, step
    )
