"""A recording's distinct, synchronised moments, as captures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opvm.building.aligning import TimedMoment, VideoOptions, align
from opvm.building.captures import Cameras, Capture
from opvm.building.job import Job
from opvm.building.logs import logged
from opvm.building.spool import VideoFrames
from opvm.building.stretches import Stretch, glance_of, join_seams, stretches
from opvm.curation.glances import Glance
from opvm.curation.quality import FROZEN
from opvm.curation.selecting import select
from opvm.dataset import layout
from opvm.dataset.sources import as_text
from opvm.flights.content import digest_of
from opvm.flights.recordings import Recording
from opvm.flights.telemetry import Track
from opvm.flights.timing import Timing
from opvm.imaging.encoding import preview
from opvm.parallel import in_parallel
from opvm.progress import counting
from opvm.registration.pictures import to_8_bit

UNDECODABLE = "a frame cannot be decoded"
SYNC_ISSUE = "the time offset is not known well enough, and the picture moves"

_Row = dict[str, Any]


@dataclass
class Sampled:
    timing: Timing
    first_and_last_zoom: tuple[int, int]  # see CameraMotion.zoom_level
    rows: dict[str, _Row]  # of all moments, in order, by id
    captures: list[Capture] = field(default_factory=list)  # those still to be registered
    previews: dict[str, Path] = field(default_factory=dict)  # of those that were dropped, yet to be stored


@dataclass(frozen=True)
class _Chosen:
    """What became of a stretch."""

    columns: dict[str, _Row]
    kept: dict[str, bool]  # and whether its visible picture is blank
    dropped: list[str]  # each has a preview


def sample(
    job: Job,
    cameras: Cameras,
    recording: Recording,
    content: str,
    options: VideoOptions,
    logs: Sequence[Track],
    spool_bytes: int,
) -> Sampled:
    """This reads nothing of the dataset and leaves it as it is, so it can run before the recording's turn."""
    rgb, ir = recording.rgb.footage, recording.ir.footage
    aligned = align(job, recording, options)
    rgb_times_s = rgb.times_s[[moment.rgb_frame for moment in aligned.moments]]
    ir_times_s = ir.times_s[[moment.ir_frame for moment in aligned.moments]]
    telemetry, zooms = logged(job, recording, rgb_times_s, ir_times_s, options.log, logs)
    # A quick climb looks like a zoom, unless the log tells.
    thermal_zooms = aligned.zooms.without_climbs(ir_times_s, np.array([row["height_m"] for row in telemetry], float))
    first, *levels, last = thermal_zooms.levels(np.r_[ir.times_s[0], ir_times_s, ir.times_s[-1]]).tolist()
    sampled = Sampled(aligned.timing, (first, last), {})
    for moment, columns in zip(aligned.moments, telemetry, strict=True):
        its = digest_of(f"{content} {moment.rgb_frame} {moment.ir_frame} {options.of_timing()}".encode())
        row = _row(job, rgb.path.stem, its, moment, columns)
        sampled.rows[row["id"]] = row

    moments = dict(zip(sampled.rows, aligned.moments, strict=True))
    zoom_of = dict(zip(sampled.rows, zooms, strict=True))
    level_of = dict(zip(sampled.rows, levels, strict=True))
    wanted = [pair_id for pair_id, row in sampled.rows.items() if not (row["skipped"] or row["quality_issue"])]
    shop = job.workshop.within("choose", wanted)
    frames = {id_: VideoFrames(rgb, moments[id_].rgb_frame, ir, moments[id_].ir_frame, shop.folder) for id_ in wanted}
    parts = stretches(list(frames.items()))

    def holds(one: _Chosen) -> bool:
        is_whole = not any("skipped" in columns for columns in one.columns.values())
        return is_whole and all(_preview_file(shop.folder, pair_id).is_file() for pair_id in one.dropped)

    stage = partial(_choose, shop.folder, job.settings.min_new_view, spool_bytes // max(len(parts), 1))
    results = shop.each(stage, parts, is_long=True, holds=holds)
    chosen = list(counting(results, "Choosing frames", len(parts), job.progress))
    for one in chosen:
        for pair_id, columns in one.columns.items():
            sampled.rows[pair_id] |= columns
        sampled.previews |= {pair_id: _preview_file(shop.folder, pair_id) for pair_id in one.dropped}
    join_seams(job, sampled.rows, [list(one.kept) for one in chosen], frames.__getitem__, photos=False)
    for pair_id, is_black in (kept for one in chosen for kept in one.kept.items()):
        row, moment = sampled.rows[pair_id], moments[pair_id]
        # Against a visible picture that shows nothing, no moment is wrong.
        row["sync_issue"] = None if is_black else row["sync_issue"]
        motion = replace(moment.motion, clock=content, zoom_level=level_of[pair_id])
        sampled.captures.append(Capture(row, replace(cameras, zoom=zoom_of[pair_id]), frames[pair_id], motion))
    return sampled


def _row(job: Job, stem: str, content: str, moment: TimedMoment, logged_columns: _Row) -> _Row:
    row = logged_columns | {
        "id": layout.pair_id(f"{layout.safe_name(stem, 40)}_{moment.rgb_frame:06d}", content),
        "name": as_text(stem),
        "content": content,
        "rgb_frame": moment.rgb_frame,
        "ir_frame": moment.ir_frame,
        "rgb_time_s": moment.rgb_time_s,
        "ir_time_s": moment.ir_time_s,
        "skipped": job.height_fault(logged_columns["height_m"]) if moment.is_readable else UNDECODABLE,
        "quality_issue": FROZEN if moment.is_frozen else None,
        "sync_issue": SYNC_ISSUE if moment.is_unsure else None,
    }
    return job.tagged(row)


def _preview_file(folder: Path, pair_id: str) -> Path:
    return folder / f"{pair_id}.jpg"


def _choose(folder: Path, min_new_view: float, spool_bytes: int, stretch: Stretch[tuple[str, VideoFrames]]) -> _Chosen:
    """Decode a stretch's moments, and park those that are kept."""
    ids, frames = [pair_id for pair_id, _ in stretch.items], [one for _, one in stretch.items]
    rgb, ir = frames[0].rgb, frames[0].ir
    place_of = {one.rgb_frame: place for place, one in enumerate(frames)}
    chosen = _Chosen({ids[place]: {"skipped": UNDECODABLE} for place in stretch.own}, {}, [])
    undecided: dict[int, Glance] = {}

    def look(task: list[int]) -> list[tuple[int, Glance]]:
        partners = sorted({frames[place_of[number]].ir_frame for number in task})
        values = {number: ir.thermal(frame) for number, frame in ir.read(partners)}
        seen = []
        for number, frame in rgb.read(task):
            place = place_of[number]
            if (its := values.get(frames[place].ir_frame)) is not None:
                picture = frame.rgb()
                if place in stretch.own and len(chosen.kept) * (picture.nbytes + its.nbytes) <= spool_bytes:
                    frames[place].park(picture, its)
                seen.append((place, glance_of(picture, to_8_bit(its), frames[place].masks)))
        return seen

    def glances() -> Iterator[tuple[int, Glance]]:
        for task in in_parallel(look, rgb.tasks(place_of, 2)):
            undecided.update(task)
            yield from task

    def drop(place: int) -> None:
        glance = undecided.pop(place)
        frames[place].unpark()
        _preview_file(folder, ids[place]).write_bytes(preview(glance.rgb.pixels, glance.ir.pixels))
        chosen.columns[ids[place]] = {"light": glance.light}
        chosen.dropped.append(ids[place])

    for outcome in select(glances(), min_new_view=min_new_view, among=stretch.own, on_dropped=drop):
        pair_id = ids[outcome.key]
        if outcome.is_kept:
            glance = undecided.pop(outcome.key)
            chosen.columns[pair_id], chosen.kept[pair_id] = {"light": glance.light}, glance.rgb.is_blank
        else:
            twin = None if outcome.duplicate_of is None else ids[outcome.duplicate_of]
            chosen.columns[pair_id] |= {"duplicate_of": twin, "quality_issue": outcome.quality_issue}
    return chosen
