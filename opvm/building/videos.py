"""A recording's distinct, synchronised moments, as captures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cv2
import numpy as np

from opvm.arrays import Floats
from opvm.building.captures import Cameras, Capture
from opvm.building.job import Job
from opvm.building.logs import logged
from opvm.building.spool import Spool, VideoFrames
from opvm.building.storing import glance_of
from opvm.curation.glances import Glance
from opvm.curation.selecting import select
from opvm.dataset import layout
from opvm.dataset.sources import as_text, relative_to_source
from opvm.errors import OpvmError
from opvm.flights.content import digest_of
from opvm.flights.footage import Footage
from opvm.flights.moments import Moment, choose_moments
from opvm.flights.recordings import Recording
from opvm.flights.scene_sync import PointMap
from opvm.flights.stacks import Stack
from opvm.flights.syncing import SURE_S, find_timing
from opvm.flights.telemetry import Track
from opvm.flights.thermal_trace import ThermalTrace, trace
from opvm.flights.timing import Timing
from opvm.imaging.encoding import preview
from opvm.parallel import in_parallel
from opvm.progress import counting
from opvm.registration.pictures import register, to_8_bit

UNDECODABLE = "a frame cannot be decoded"
SYNC_ISSUE = "the time offset is not known well enough, and the picture moves"


@dataclass(frozen=True)
class VideoOptions:
    offset_s: float | None = None
    ir_fps: float | None = None
    log: Track | None = None

    def of_timing(self) -> dict[str, float]:
        """Those given that decide which frames go together."""
        given = {"given_offset_s": self.offset_s, "ir_fps": self.ir_fps}
        return {key: value for key, value in given.items() if value is not None}


@dataclass
class Sampled:
    timing: Timing
    rows: list[dict[str, Any]]  # of all moments, in order
    captures: list[Capture] = field(default_factory=list)  # those still to be registered


def sample(
    job: Job,
    source: str,
    aircraft: str,
    recording: Recording,
    content: str,
    options: VideoOptions,
    logs: Sequence[Track],
    spool: Spool,
) -> Sampled:
    rgb, ir = recording.rgb.footage, recording.ir.footage
    rates = _rates(rgb, ir, options.ir_fps)
    thermal = trace(ir, job.progress)
    job.progress("Aligning the clocks", 0, 1)
    guess = Timing(recording.offset_s + rgb.times_s[0] - ir.times_s[0])
    if options.offset_s is None:
        timing = find_timing(rgb, thermal, guess, rates, partial(_rough_map, rgb, ir, guess))
    else:
        given_s = options.offset_s + recording.sequel_shift_s + rgb.times_s[0] - ir.times_s[0]
        timing = Timing(float(given_s), method="given", error_s=0)
    job.progress("Aligning the clocks", 1, 1)
    moments = choose_moments(rgb, thermal, timing, job.settings.max_pairs_per_second, job.settings.min_new_view)
    rgb_times_s = rgb.times_s[[moment.rgb_frame for moment in moments]]
    ir_times_s = ir.times_s[[moment.ir_frame for moment in moments]]
    telemetry, zooms = logged(job, recording, rgb_times_s, ir_times_s, options.log, logs)

    sampled = Sampled(timing, [])
    for moment, columns, rgb_time_s, ir_time_s in zip(moments, telemetry, rgb_times_s, ir_times_s, strict=True):
        its = digest_of(f"{content} {moment.rgb_frame} {moment.ir_frame} {options.of_timing()}".encode())
        error_s = timing.error_at(ir_time_s)
        row = columns | {
            "id": layout.pair_id(f"{layout.safe_name(rgb.path.stem, 40)}_{moment.rgb_frame:06d}", its),
            "name": as_text(rgb.path.stem),
            "source": source,
            "content": its,
            "rgb_file": relative_to_source(job.writer, source, rgb.path),
            "ir_file": relative_to_source(job.writer, source, ir.path),
            "rgb_frame": moment.rgb_frame,
            "ir_frame": moment.ir_frame,
            "rgb_time_s": rgb_time_s,
            "ir_time_s": ir_time_s,
            "skipped": UNDECODABLE
            if np.isnan(thermal.differences[moment.ir_frame])
            else job.height_fault(columns["height_m"]),
            "quality_issue": "the thermal picture is frozen" if moment.is_frozen else None,
            "sync_issue": SYNC_ISSUE if error_s > SURE_S and thermal.is_lively(ir_time_s, 2 * error_s + 0.2) else None,
        }
        sampled.rows.append(job.tagged(row))
    velocities, lags_s = thermal.velocities(ir_times_s), timing.to_ir(rgb_times_s) - ir_times_s
    for index, is_black in _distinct(job, rgb, thermal, moments, sampled.rows, spool).items():
        row, moment, velocity = sampled.rows[index], moments[index], complex(velocities[index])
        # Against a visible picture that shows nothing, no moment is wrong.
        row["sync_issue"] = None if is_black else row["sync_issue"]
        error_s = (
            0 if is_black or row["sync_issue"] else np.hypot(timing.error_at(ir_times_s[index]), lags_s[index] / 4)
        )
        frames = VideoFrames(spool, row["id"], rgb, moment.rgb_frame, ir, moment.ir_frame)
        lag = velocity * float(lags_s[index]), abs(velocity) * float(error_s)
        sampled.captures.append(Capture(row, Cameras(aircraft, zooms[index]), frames, *lag))
    return sampled


def _rates(rgb: Footage, ir: Footage, given: float | None) -> list[float]:
    """The frame rates that thermal footage with no clock may have."""
    if not isinstance(ir, Stack):
        return []
    rates = [given] if given else ir.likely_rates(rgb.duration_s)
    ir.set_rate(rates[0])
    return rates


def _rough_map(rgb: Footage, ir: Footage, guess: Timing, ir_times_s: Floats) -> PointMap | None:
    """With the camera still, frames from about the same time register."""
    for frame, partner in zip(
        rgb.nearest(guess.to_rgb(ir_times_s)).tolist(), ir.nearest(ir_times_s).tolist(), strict=True
    ):
        try:
            found = register(rgb.frame(frame).grey(), ir.thermal(ir.frame(partner)))
        except OpvmError:
            continue
        if found.verdict != "reject":
            return found.ir_to_rgb
    return None


def _distinct(
    job: Job,
    rgb: Footage,
    thermal: ThermalTrace,
    moments: Sequence[Moment],
    rows: Sequence[dict[str, Any]],
    spool: Spool,
) -> dict[int, bool]:
    """Decode the moments, and record in their rows why some are dropped.

    Spools the others, and gives for each whether its visible picture is blank.
    """
    ir = thermal.footage
    place = {moment.rgb_frame: index for index, moment in enumerate(moments)}
    wanted = [
        moments[index].rgb_frame for index, row in enumerate(rows) if not (row["skipped"] or row["quality_issue"])
    ]
    small: dict[int, Glance] = {}

    def look(task: list[int]) -> list[tuple[int, Glance]]:
        partners = sorted({moments[place[frame]].ir_frame for frame in task})
        values = {index: ir.thermal(frame) for index, frame in ir.read(partners)}
        seen = []
        for number, frame in rgb.read(task):
            index = place[number]
            if (its := values.get(moments[index].ir_frame)) is not None:
                picture = frame.rgb()
                spool.put(rows[index]["id"], picture, its)
                seen.append((index, glance_of(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), to_8_bit(its))))
        return seen

    def glances() -> Iterator[tuple[int, Glance]]:
        seen = (one for task in in_parallel(look, rgb.tasks(wanted, 2)) for one in task)
        for index, glance in counting(seen, "Choosing frames", len(wanted), job.progress):
            small[index], rows[index]["light"] = glance, glance.light
            yield index, glance

    def drop(index: int) -> None:
        glance, name = small.pop(index), rows[index]["id"]
        spool.drop(name)
        rows[index]["preview_path"] = job.writer.store(
            "previews", f"{name}.jpg", preview(glance.rgb.pixels, glance.ir.pixels)
        )

    kept, unread = {}, {place[frame] for frame in wanted}
    for outcome in select(glances(), min_new_view=job.settings.min_new_view, on_dropped=drop):
        unread.discard(outcome.key)
        row = rows[outcome.key]
        row["quality_issue"] = outcome.quality_issue
        if outcome.duplicate_of is not None:
            row["duplicate_of"] = rows[outcome.duplicate_of]["id"]
        if outcome.is_kept:
            kept[outcome.key] = small.pop(outcome.key).rgb.is_blank
    for index in unread:
        rows[index]["skipped"] = UNDECODABLE
    return kept
