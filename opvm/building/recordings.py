"""A flight's recordings into a dataset, each only once unless it is given other options."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opvm.building.aligning import VideoOptions
from opvm.building.captures import Capture
from opvm.building.cards import Flight
from opvm.building.job import Job
from opvm.building.logs import logged, whole_flight_logs
from opvm.building.registering import Planned, plan
from opvm.building.rigs import cameras_of
from opvm.building.spool import FLIGHT_BYTES
from opvm.building.storing import store_all
from opvm.building.videos import SYNC_ISSUE, UNDECODABLE, Sampled, sample
from opvm.dataset.masks import store_masks
from opvm.dataset.sources import Seen, relative_to_source
from opvm.flights.content import digest_of
from opvm.flights.masking import set_masks
from opvm.flights.pairing import LeftOut
from opvm.flights.recordings import Recording
from opvm.flights.syncing import SURE_S
from opvm.imaging.scene_mask import Masks

_FILE_COLUMNS = ["rgb_path", "ir_path", "radiometric_path", "preview_path"]


def add_recordings(
    job: Job, source: str, card: str, flight: Flight, seen: Mapping[Path, Seen], options: VideoOptions
) -> list[LeftOut]:
    """Gives the files that were not used."""
    writer, settled = job.writer, _settled(job, source)
    if options == VideoOptions() and all(seen[path].digest in settled for path in [*flight.videos, *flight.frames]):
        return [LeftOut(path, why, "spare") for path in flight.videos if (why := settled[seen[path].digest])]

    done = writer.manifest.sources[source].details.setdefault("recordings", {})
    results: list[tuple[Recording, Sampled]] = []
    with open_recordings(job, flight) as (recordings, left_out):
        logs = whole_flight_logs(job, flight, options)
        for recording in recordings:
            rgb, ir, content = recording.rgb.footage, recording.ir.footage, content_of(recording, seen)
            if not _is_to_build(job, source, recording, content, options, is_alone=len(recordings) == 1):
                continue
            cameras = cameras_of(job, rgb.serial or ir.serial or (options.log.serial if options.log else None), card)
            sampled = sample(job, cameras, recording, content, options, logs, FLIGHT_BYTES // len(recordings))
            if not sampled.rows:
                cause = f"it does not overlap {ir.path.name} in time, at an offset of {sampled.timing.offset_s:g} s"
                left_out.append(LeftOut(rgb.path, cause, "unpaired"))
                continue
            if content in done:
                _withdraw(job, source, done[content], sampled)
            results.append((recording, sampled))
            done[content] = _entry(job, source, recording, sampled) | options.of_timing()
            _take_in(job, source, done[content], sampled, Masks(rgb.mask, ir.mask))
        captures = list(_with_flight_zoom_levels([sampled for _, sampled in results]))
        distinct = [capture for capture in captures if not capture.row.get("duplicate_of")]
        repeats = [Planned(capture, capture.row) for capture in captures if capture.row.get("duplicate_of")]
        planned = plan(job, source, distinct)
        stored = {row["id"]: row for row in store_all(job, [*planned, *repeats])}
    rows = []
    for recording, sampled in results:
        rows += (own := [stored.get(pair_id, row) for pair_id, row in sampled.rows.items()])
        _correct_clock(done[content_of(recording, seen)], [its for its in planned if its.row["id"] in sampled.rows])
        job.notes += [note for note in _notes(recording, own) if note not in job.notes]
    start = int((writer.pairs["source"] == source).sum())
    writer.add_rows("pairs", [row | {"sequence": place} for place, row in enumerate(rows, start)])
    return left_out


def _with_flight_zoom_levels(recordings: Sequence[Sampled]) -> Iterator[Capture]:
    """Each recording numbers its own zoom levels. One is taken to begin at the zoom at which the last ended."""
    numbers, last = count(1), 0
    for sampled in recordings:
        levels = {sampled.first_and_last_zoom[0]: last}
        for level in (
            *(its.motion.zoom_level for its in sampled.captures if its.motion),
            sampled.first_and_last_zoom[1],
        ):
            if level not in levels:
                levels[level] = next(numbers)
        last = levels[sampled.first_and_last_zoom[1]]
        for capture in sampled.captures:
            assert capture.motion
            yield replace(capture, motion=replace(capture.motion, zoom_level=levels[capture.motion.zoom_level]))


def _correct_clock(entry: dict[str, Any], planned: Sequence[Planned]) -> None:
    """Record the offset and drift that the lit pairs' shifts gave. What the user gave stays."""
    timed = [its for its in planned if its.clock_correction_s]
    if entry["method"] != "given" and len(timed) > 1:
        slope, start_s = np.polyfit(
            [its.row["ir_time_s"] for its in timed], [its.clock_correction_s for its in timed], 1
        )
        entry["offset_s"] = round(float(entry["offset_s"] - entry["drift"] * start_s), 7)
        entry["drift"] = round(float(entry["drift"] * (1 - slope)), 7)


def is_settled(job: Job, flight: Flight, seen: Mapping[Path, Seen]) -> bool:
    """Whether some flight of the dataset has dealt with all of this one's footage."""
    return {seen[path].digest for path in [*flight.videos, *flight.frames]} <= _settled(job).keys()


def content_of(recording: Recording, seen: Mapping[Path, Seen]) -> str:
    files = [*recording.rgb.footage.files, *recording.ir.footage.files]
    return digest_of(" ".join(seen[path].digest for path in files).encode())


@contextmanager
def open_recordings(job: Job, flight: Flight) -> Iterator[tuple[list[Recording], list[LeftOut]]]:
    """Opening reads each file through, so it is a stage of its own, and is run once for a flight."""
    if flight.opened is None:
        shop, footage_alone = job.workshop, replace(flight, photos=[], left_out=[])
        (flight.opened,) = shop.crew.each(_opened, [footage_alone], is_long=True, needs=shop.sources)
    recordings, left_out = flight.opened
    with ExitStack() as stack:
        for recording in recordings:
            stack.enter_context(closing(recording.rgb.footage))
            stack.enter_context(closing(recording.ir.footage))
        yield recordings, list(left_out)


def _opened(flight: Flight) -> tuple[list[Recording], list[LeftOut]]:
    recordings, left_out, opened = flight.recordings()
    for recording in recordings:  # found once here, and not by each stage that gets a copy
        _ = recording.rgb.subtitles, recording.ir.subtitles, recording.ir.footage.palette
        set_masks(recording.rgb.footage, recording.ir.footage)
    for footage in opened:
        footage.close()
    return recordings, left_out


def _settled(job: Job, source: str | None = None) -> dict[str, str]:
    """The digests of files that need no second look, each with the reason if it is spare."""
    files = job.writer.table("files")
    files = files[files["state"].isin(["used", "spare"]) & (source is None or files["source"] == source)]
    return dict(zip(files["digest"], files["reason"], strict=True))


def _take_in(job: Job, source: str, entry: Mapping[str, Any], sampled: Sampled, masks: Masks) -> None:
    columns = {"source": source, "rgb_file": entry["rgb"], "ir_file": entry["ir"]} | store_masks(job.writer, masks)
    for pair_id, row in sampled.rows.items():
        row |= columns
        if file := sampled.previews.get(pair_id):
            row["preview_path"] = job.writer.shelf.store("previews", file.name, file.read_bytes())


def _is_to_build(
    job: Job, source: str, recording: Recording, content: str, options: VideoOptions, *, is_alone: bool
) -> bool:
    """A recording that stays as it is still takes its positions from a log that is given now."""
    name = recording.rgb.footage.path.name
    for home, entry in job.writer.manifest.sources.items():
        if before := entry.details.get("recordings", {}).get(content):
            is_changed = any(before.get(key) != value for key, value in options.of_timing().items())
            was_found = before["method"] != "given" and before["error_s"] < SURE_S
            if home != source:
                job.notes.append(f"{name} is in the dataset already, in {home}.")
            elif is_changed and (is_alone or not was_found):
                return True
            elif is_changed:  # one offset cannot suit all of a card's recordings
                job.notes.append(f"{name} keeps the offset that its pictures gave.")
            if options.log:
                pairs = job.writer.pairs[_pairs_of(job, home, before)]
                times_s = pairs["rgb_time_s"].to_numpy(), pairs["ir_time_s"].to_numpy()
                columns, _ = logged(job, recording, *times_s, options.log, [])
                known = ({key: value for key, value in row.items() if pd.notna(value)} for row in columns)
                job.writer.update_pairs(dict(zip(pairs["id"], known, strict=True)))
            return False
    return True


def _entry(job: Job, source: str, recording: Recording, sampled: Sampled) -> dict[str, Any]:
    sides = {"rgb": recording.rgb.footage.path, "ir": recording.ir.footage.path}
    timing = {
        key: value if key == "method" else round(float(value), 7) for key, value in asdict(sampled.timing).items()
    }
    return {side: relative_to_source(job.writer, source, path) for side, path in sides.items()} | timing


def _notes(recording: Recording, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    rgb, ir = recording.rgb.footage, recording.ir.footage
    notes = [
        f"{one.path.name} is cut off: {len(one)} of {len(one) + one.frames_missing} frames can be read."
        for one in (rgb, ir)
        if one.frames_missing
    ]
    if any(row["skipped"] == UNDECODABLE for row in rows):
        notes.append(f"{rgb.path.name} or {ir.path.name} is damaged in places. Copy both again from the card.")
    if any(row["sync_issue"] == SYNC_ISSUE and row.get("rgb_path") for row in rows):
        notes.append(
            f"{rgb.path.name}: the time offset could not be found from the pictures, so pairs in which something "
            "moves wait for review. If you know it, build again with --offset."
        )
    return notes


def _pairs_of(job: Job, source: str, entry: Mapping[str, Any]) -> "pd.Series[bool]":
    pairs = job.writer.pairs
    return (pairs["source"] == source) & pairs["rgb_file"].eq(entry["rgb"]) & pairs["ir_file"].eq(entry["ir"])


def _withdraw(job: Job, source: str, entry: Mapping[str, Any], replacing: Sampled) -> None:
    """Take out a recording's pairs, now that it has another timing. Those that people have worked on stay."""
    writer, pairs, own = job.writer, job.writer.pairs, _pairs_of(job, source, entry)
    handed_out = pairs["id"].isin(writer.table("handouts")["id"])
    worked_on = pairs["label_origin"].notna() | pairs["decision"].notna() | handed_out
    if staying := set(pairs["id"][own & worked_on]):
        job.notes.append(f"{entry['rgb']}: pairs that people have worked on stay at the old offset: {len(staying)}.")
    writer.discard([path for column in _FILE_COLUMNS for path in pairs[column][own & ~worked_on].dropna()])
    writer.add_rows("pairs", [], replacing=own & ~worked_on)
    replacing.rows = {pair_id: row for pair_id, row in replacing.rows.items() if pair_id not in staying}
    replacing.captures = [capture for capture in replacing.captures if capture.row["id"] not in staying]
