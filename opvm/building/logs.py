"""Time, place and attitude for a video's frames, from whichever log covers it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvm.arrays import Floats
from opvm.building.aligning import VideoOptions
from opvm.building.cards import Flight
from opvm.building.job import Job
from opvm.errors import BadFileError
from opvm.flights.recordings import Clip, Recording
from opvm.flights.telemetry import LOG_SUFFIXES, Track, locate_recording, read_track
from opvm.registration.pictures import describe_zoom

_COLUMNS = ("lat", "lon", "height_m", "gimbal_yaw", "gimbal_pitch", "gimbal_roll")
_ONLY_LOGS = {".gpx", ".ulg", ".tlog"}
_SUBTITLES = {".srt", ".ass"}


def whole_flight_logs(job: Job, flight: Flight, options: VideoOptions) -> list[Track]:
    """Those beside the videos, unless the user gave one. A table or a binary file that is no log is passed over."""
    folders = set() if options.log else {flight.root, *(path.parent for path in flight.videos)}
    tracks = []
    for path in sorted({path for folder in folders for path in folder.iterdir()}):
        if path.suffix.lower() in LOG_SUFFIXES - _SUBTITLES and not path.name.startswith("."):
            try:
                tracks.append(read_track(path))
            except BadFileError as error:
                job.notes += [f"A log was not used. {error}"] * (path.suffix.lower() in _ONLY_LOGS)
    return tracks


def logged(
    job: Job, recording: Recording, rgb_times_s: Floats, ir_times_s: Floats, given: Track | None, found: Sequence[Track]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Columns for each moment, and its zoom. The user's log comes first, then subtitles, then a log beside them."""
    rgb, ir = recording.rgb, recording.ir
    rgb_times_s, ir_times_s = rgb_times_s - rgb.footage.times_s[0], ir_times_s - ir.footage.times_s[0]
    own = [_own_subtitles(job, clip, times_s) for clip, times_s in ((rgb, rgb_times_s), (ir, ir_times_s))]
    tracks = [track for track in own if track]
    faults = []
    for log in [given] if given else found if not any(np.isfinite(track.lat).any() for track in tracks) else []:
        clip, times_s = (ir, ir_times_s) if log.camera == "thermal" else (rgb, rgb_times_s)
        try:
            started_at = next(filter(None, clip.stamps), None)
            start_s = locate_recording(log, duration_s=clip.footage.duration_s, started_at=started_at)
        except BadFileError as error:
            faults.append(str(error))
        else:
            tracks.insert(0, log.at(start_s + times_s))
            faults.clear()
            break
    job.notes += [f"A log was not used for {rgb.footage.path.name}. {fault}" for fault in faults]

    columns: dict[str, Any] = {name: np.full(len(rgb_times_s), np.nan) for name in _COLUMNS}
    columns["clock"] = np.full(len(rgb_times_s), np.datetime64("NaT", "us"))
    for track in tracks:
        columns = {name: np.where(np.isnan(known), getattr(track, name), known) for name, known in columns.items()}
    if started_at := next(filter(None, rgb.stamps), None):
        by_stamp = np.datetime64(started_at, "us") + (rgb_times_s * 1e6).astype("timedelta64[us]")
        columns["clock"] = np.where(np.isnan(columns["clock"]), by_stamp, columns["clock"])
    if tracks and (unplaced := int(np.isnan(columns["lat"]).sum())):
        job.notes.append(
            f"{tracks[0].path.name} has no position for {unplaced} of {len(rgb_times_s)} moments of "
            f"{rgb.footage.path.name}: it does not cover them, or had no fix."
        )
    columns["taken_at"] = columns.pop("clock")
    rows = [
        dict(zip(columns, values, strict=True)) for values in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    zoomed = [own[0] or (tracks[0] if given and tracks and given.camera != "thermal" else None), own[1]]
    return rows, ["/".join(two) for two in zip(*(_zooms(track, len(rows)) for track in zoomed), strict=True)]


def _own_subtitles(job: Job, clip: Clip, times_s: Floats) -> Track | None:
    if isinstance(clip.subtitles, Track):
        return clip.subtitles.at(times_s)
    if clip.subtitles.path != clip.footage.path:
        job.notes.append(f"Subtitles were not used. {clip.subtitles}")
    return None


def _zooms(track: Track | None, count: int) -> list[str]:
    """Past the end of the subtitles, the last known zoom holds."""
    zooms, last = [], ""
    for focal_mm, zoom in zip(track.focal_mm.tolist(), track.zoom.tolist(), strict=True) if track else ():
        last = last if np.isnan(focal_mm) and np.isnan(zoom) else describe_zoom(focal_mm, zoom)
        zooms.append(last)
    return zooms or [""] * count
