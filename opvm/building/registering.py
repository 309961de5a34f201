"""Register a flight's captures, and work out each one's pixel grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from opvm.arrays import Size
from opvm.building.captures import Cameras, Capture, Frames
from opvm.building.job import Job
from opvm.building.masks import mask_notes
from opvm.building.outcome import SkippedFile
from opvm.building.rigs import Lender, RigStore
from opvm.dataset.geometry import geometry_columns
from opvm.errors import BadFileError
from opvm.flights.syncing import SURE_S
from opvm.imaging.stretch import Levels, levels_of, steady_levels
from opvm.registration.framing import Framing, frame
from opvm.registration.results import ERROR_LIMIT_PX, Registration
from opvm.registration.surveying import Attempt, Measurement
from opvm.registration.verdicts import UNREADABLE, register_with


@dataclass(frozen=True)
class Planned:
    """A capture with all that writing it needs."""

    capture: Capture
    row: dict[str, Any]
    framing: Framing | None = None  # None if it was rejected
    levels: Levels | None = None  # for measured thermal values
    needs_rig: bool = False
    clock_correction_s: float = 0.0  # see Lag


@dataclass(frozen=True)
class _Loaded:
    sizes: tuple[Size, Size]  # thermal, visible
    ir_file_size_wh: Size
    levels: Levels | None


def plan(job: Job, source: str, captures: Sequence[Capture]) -> list[Planned]:
    """Captures are in shooting order."""
    rigs = RigStore(job, source, captures)
    shop = job.workshop.within("register", rigs.lender, [(one.row["id"], one.cameras) for one in captures])
    loaded: dict[int, _Loaded] = {}
    faults: dict[int, BadFileError] = {}
    batches = count()

    def measurer(attempts: Sequence[Attempt]) -> Iterator[Measurement | None]:
        items = [(attempt, captures[attempt.index].frames, captures[attempt.index].cameras) for attempt in attempts]
        results = shop.within(next(batches), [attempt.index for attempt in attempts]).each(
            partial(_measure, rigs.lender), items, holds=lambda result: not isinstance(result, BadFileError)
        )
        for (attempt, _, cameras), result in zip(items, results, strict=True):
            if isinstance(result, BadFileError):
                faults[attempt.index] = result
                yield None
            else:
                found, loaded[attempt.index] = result
                yield replace(found, lent=rigs.borrow((cameras, *loaded[attempt.index].sizes)))

    results = register_with(measurer, [ERROR_LIMIT_PX] * len(captures), job.progress, [its.motion for its in captures])
    measured = {index: one.levels for index, one in sorted(loaded.items()) if one.levels}
    steady = dict(zip(measured, steady_levels(list(measured.values())), strict=True))
    planned = [
        Planned(capture, capture.row | unreadable(job, faults[index]))
        if index in faults
        else _planned(job, rigs, capture, result, replace(loaded[index], levels=steady.get(index)))
        for index, (capture, result) in enumerate(zip(captures, results, strict=True))
    ]
    job.notes += mask_notes(source, [(its.framing, its.capture.frames.masks) for its in planned if its.framing])
    return planned


def _measure(lender: Lender, item: tuple[Attempt, Frames, Cameras]) -> tuple[Measurement, _Loaded] | BadFileError:
    attempt, frames, cameras = item
    try:
        thermal = frames.thermal()
        views = frames.views(thermal)
    except BadFileError as error:
        return error
    sizes = views.ir_size_wh, views.rgb_size_wh
    loan = lender.loan((cameras, *sizes))
    if loan.calibrated:
        views.calibrated = loan.calibrated.parameters
    levels = None if thermal.values.dtype == np.uint8 else levels_of(thermal.values)
    found = replace(attempt.on(views, cameras, loan.rig), lent=None)  # a copy would pass for another rig
    return found, _Loaded(sizes, thermal.file_size_wh, levels)


def unreadable(job: Job, error: BadFileError) -> dict[str, Any]:
    job.skipped.append(SkippedFile(error.path, error.cause))
    return {"skipped": f"{UNREADABLE}: {error.path.name}: {error.cause}"}


def _planned(job: Job, rigs: RigStore, capture: Capture, result: Registration, loaded: _Loaded) -> Planned:
    row, framing = dict(capture.row), None
    row["ir_file_width"], row["ir_file_height"] = loaded.ir_file_size_wh
    row["rig"] = rigs.store((capture.cameras, *loaded.sizes), result.rig) if result.rig or result.needs_rig else None
    row["camera_motion"] = capture.motion.as_numbers() if capture.motion and result.needs_rig else None
    if result.lag.clock_error_s < SURE_S and abs(result.lag.clock_correction_s) < SURE_S:
        row["sync_issue"] = None  # the lit pairs' shifts have confirmed the clocks
    if result.verdict != "reject" and result.transform:
        lens = job.writer.manifest.rigs[row["rig"]].rgb_lens if row["rig"] else None
        framing = frame(result.transform, size_wh=job.settings.size, rgb_lens=lens, masks=capture.frames.masks)
        if framing is None:
            result = Registration("reject", np.inf, "the two cameras share too little of their views")
    if framing:
        enlargement = framing.enlargement if job.settings.error_grid == "output" else 1
        result = result.limited_to(job.settings.max_error_px / enlargement)
        row |= geometry_columns(framing)
        if result.error_basis != "assumed":
            row |= {"error_px": result.error_px, "error_output_px": result.error_px * framing.enlargement}
        row |= {"tie_points": result.tie_points, "error_basis": result.error_basis}
        row["misaligned_region"] = framing.region_of(result.misaligned) if result.misaligned else None
    row |= {"verdict": result.verdict, "registration_issue": result.reason or None}
    return Planned(capture, row, framing, loaded.levels, result.needs_rig, result.lag.clock_correction_s)
