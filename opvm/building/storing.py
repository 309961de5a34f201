"""Resample planned captures and write their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opvm.arrays import Pixels
from opvm.building.job import Job
from opvm.building.registering import Planned, unreadable
from opvm.building.stretches import Stretch, glance_of, join_seams, stretches
from opvm.building.workshop import Workshop
from opvm.curation.glances import Glance
from opvm.curation.selecting import Outcome, select
from opvm.dataset.holding import hold_originals
from opvm.dataset.settings import Settings
from opvm.dataset.shelf import Shelf
from opvm.errors import BadFileError
from opvm.imaging.encoding import jpeg, lossless, preview
from opvm.imaging.stretch import stretch
from opvm.parallel import in_parallel
from opvm.progress import counting
from opvm.registration.pictures import to_8_bit

_Row = dict[str, Any]
_WRITTEN_ONLY = ("transform", "crop", "width", "height")


@dataclass(frozen=True)
class _Pictures:
    rgb: Pixels
    shrink: int
    values: Pixels
    ir: Pixels  # 8 bit


@dataclass(frozen=True)
class _Stored:
    row: _Row
    files: Sequence[str] = ()
    fault: BadFileError | None = None


def store_all(job: Job, planned: Sequence[Planned]) -> list[_Row]:
    """Write every capture that registered, and a preview of the others. Returns their rows, in order."""
    stage = partial(_store, job.writer.shelf, job.settings)
    stored = _workshop(job, "store", planned).each(stage, planned, holds=partial(_is_on, job.writer.shelf))
    return [_row_of(job, one) for one in counting(stored, "Writing", len(planned), job.progress)]


def store_distinct(job: Job, planned: Sequence[Planned]) -> list[_Row]:
    """The same, but duplicates and frames of low quality get only a preview."""
    parts = stretches(planned)
    results = _workshop(job, "select", planned).each(
        partial(_store_stretch, job.writer.shelf, job.settings),
        parts,
        is_long=True,
        holds=lambda result: all(_is_on(job.writer.shelf, one) for one in result[0]),
    )
    rows: dict[str, _Row] = {}
    kept = []
    for stored, ids in counting(results, "Writing", len(parts), job.progress):
        rows |= {one.row["id"]: _row_of(job, one) for one in stored}
        kept.append(ids)
    plans = {one.row["id"]: one for one in planned}
    repeats = join_seams(job, rows, kept, lambda pair_id: plans[pair_id].capture.frames, photos=True)
    firsts = [replace(plans[ids[0]], row=rows[ids[0]]) for ids in kept[1:] if ids]
    firsts = [Planned(one.capture, one.row) if one.row["id"] in repeats else one for one in firsts]
    return list((rows | {row["id"]: row for row in store_all(job, firsts)}).values())


def _workshop(job: Job, stage: str, planned: Sequence[Planned]) -> Workshop:
    return job.workshop.within(stage, [(one.row, one.levels) for one in planned])


def _is_on(shelf: Shelf, stored: _Stored) -> bool:
    return not stored.fault and all(map(shelf.has, stored.files))


def _row_of(job: Job, stored: _Stored) -> _Row:
    return stored.row | unreadable(job, stored.fault) if stored.fault else stored.row


def _store(shelf: Shelf, settings: Settings, one: Planned) -> _Stored:
    pictures = _read(one)
    return pictures if isinstance(pictures, _Stored) else _written(shelf, settings, one, pictures)


def _store_stretch(shelf: Shelf, settings: Settings, part: Stretch[Planned]) -> tuple[list[_Stored], list[str]]:
    """Also gives the ids that are kept. The first of them may repeat the stretch before, so it is not written yet."""
    planned = list(part.items)
    held: dict[int, _Pictures] = {}
    stored: dict[int, _Stored] = {}
    kept: list[int] = []

    def look(place: int) -> _Stored | tuple[_Pictures, Glance] | None:
        one = planned[place]
        if not (one.framing or one.needs_rig):
            return _store(shelf, settings, one) if place in part.own else None
        pictures = _read(one)
        if isinstance(pictures, _Stored):
            return pictures
        return pictures, glance_of(pictures.rgb, pictures.ir, one.capture.frames.masks)

    def glances() -> Iterator[tuple[int, Glance]]:
        for place, seen in enumerate(in_parallel(look, range(len(planned)))):
            if isinstance(seen, _Stored):
                stored[place] = seen
            elif seen:
                held[place] = seen[0]
                planned[place] = replace(planned[place], row=planned[place].row | {"light": seen[1].light})
                yield place, seen[1]

    def drop(place: int) -> None:
        stored[place] = _previewed(shelf, planned[place].row, held.pop(place))

    def outcomes() -> Iterator[Outcome[int]]:
        chosen = select(glances(), min_new_view=settings.min_new_view, photos=True, among=part.own, on_dropped=drop)
        for outcome in chosen:
            kept.extend([outcome.key] * outcome.is_kept)
            yield outcome

    def finish(outcome: Outcome[int]) -> None:
        place = outcome.key
        if not outcome.is_kept:
            twin = None if outcome.duplicate_of is None else planned[outcome.duplicate_of].row["id"]
            stored[place].row.update(duplicate_of=twin, quality_issue=outcome.quality_issue)
        elif place == kept[0] and part.own.start:
            stored[place] = _Stored(planned[place].row)
        else:
            stored[place] = _written(shelf, settings, planned[place], held.pop(place))

    for _ in in_parallel(finish, outcomes()):
        pass
    return [stored[place] for place in part.own], [planned[place].row["id"] for place in kept]


def _read(one: Planned) -> _Pictures | _Stored:
    """The pictures, or the end of a capture that has none."""
    if one.row.get("skipped"):
        return _Stored(one.row)
    try:
        step = one.framing.step if one.framing else 1 if one.needs_rig else 4
        (rgb, shrink), values = one.capture.frames.visible(step), one.capture.frames.thermal().values
    except BadFileError as error:
        return _Stored(one.capture.row, fault=error)
    return _Pictures(rgb, shrink, values, stretch(values, one.levels) if one.levels else to_8_bit(values))


def _written(shelf: Shelf, settings: Settings, one: Planned, pictures: _Pictures) -> _Stored:
    name, quality = one.row["id"], settings.jpeg_quality
    if one.framing is None:
        # Its card may be wiped by the time that a rig turns up.
        held = hold_originals(shelf, name, jpeg(pictures.rgb, 98), *lossless(pictures.values)) if one.needs_rig else []
        return _previewed(shelf, one.row, pictures, held)
    visible, thermal = one.framing.visible(pictures.rgb, pictures.shrink), one.framing.thermal(pictures.ir)
    paths = {
        "rgb_path": shelf.store("images", f"{name}.jpg", jpeg(visible, quality)),
        "ir_path": shelf.store("infrared", f"{name}.jpg", jpeg(thermal, quality)),
    }
    row = dict(one.row)
    if one.levels and pictures.values.dtype != np.uint8:
        data, suffix = lossless(pictures.values)
        paths["radiometric_path"] = shelf.store("radiometric", name + suffix, data)
        row["ir_low"], row["ir_high"] = one.levels
    return _Stored(row | paths, list(paths.values()))


def _previewed(shelf: Shelf, row: _Row, pictures: _Pictures, held: Sequence[str] = ()) -> _Stored:
    path = shelf.store("previews", f"{row['id']}.jpg", preview(pictures.rgb, pictures.ir))
    row = {column: value for column, value in row.items() if column not in _WRITTEN_ONLY}
    return _Stored(row | {"preview_path": path}, [path, *held])
