"""A flight's recordings into a dataset, each only once unless it is given other options."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from opvm.building.cards import Flight
from opvm.building.job import Job
from opvm.building.logs import logged, whole_flight_logs
from opvm.building.registering import plan
from opvm.building.rigs import aircraft_name
from opvm.building.spool import Spool
from opvm.building.storing import store_all
from opvm.building.videos import SYNC_ISSUE, UNDECODABLE, Sampled, VideoOptions, sample
from opvm.dataset.holding import scratch
from opvm.dataset.sources import Seen, relative_to_source
from opvm.flights.content import digest_of
from opvm.flights.pairing import LeftOut
from opvm.flights.recordings import Recording
from opvm.flights.syncing import SURE_S

_FILE_COLUMNS = ["rgb_path", "ir_path", "radiometric_path", "preview_path"]


def add_recordings(
    job: Job, source: str, card: str, flight: Flight, seen: Mapping[Path, Seen], options: VideoOptions
) -> list[LeftOut]:
    """Gives the files that were not used."""
    writer = job.writer
    files = writer.table("files")
    is_settled = (files["source"] == source) & files["state"].isin(["used", "spare"])
    settled = dict(zip(files["digest"][is_settled], files["reason"][is_settled], strict=True))
    if options == VideoOptions() and all(seen[path].digest in settled for path in [*flight.videos, *flight.frames]):
        return [LeftOut(path, why, "spare") for path in flight.videos if (why := settled[seen[path].digest])]

    done = writer.manifest.sources[source].details.setdefault("recordings", {})
    recordings, left_out, opened = flight.recordings()
    results: list[tuple[Recording, Sampled]] = []
    with ExitStack() as stack:
        for footage in opened:
            stack.enter_context(closing(footage))
        spool = Spool(stack.enter_context(scratch(writer)))
        logs = [] if options.log else whole_flight_logs(job, flight.root, *(path.parent for path in flight.videos))
        for recording in recordings:
            rgb, ir = recording.rgb.footage, recording.ir.footage
            content = digest_of(" ".join(seen[path].digest for path in [*rgb.files, *ir.files]).encode())
            if not _is_to_build(job, source, recording, content, options, is_alone=len(recordings) == 1):
                continue
            serial = rgb.serial or ir.serial or (options.log.serial if options.log else None)
            sampled = sample(job, source, aircraft_name(job, serial, card), recording, content, options, logs, spool)
            if not sampled.rows:
                cause = f"it does not overlap {ir.path.name} in time, at an offset of {sampled.timing.offset_s:g} s"
                left_out.append(LeftOut(rgb.path, cause, "unpaired"))
                continue
            if content in done:
                _withdraw(job, source, done[content], sampled)
            results.append((recording, sampled))
            done[content] = _entry(job, source, recording, sampled) | options.of_timing()
        captures = [capture for _, sampled in results for capture in sampled.captures]
        stored = {row["id"]: row for row in store_all(job, plan(job, source, captures))} if captures else {}
    rows = []
    for recording, sampled in results:
        rows += (own := [stored.get(row["id"], row) for row in sampled.rows])
        job.notes += [note for note in _notes(recording, own) if note not in job.notes]
    start = int((writer.pairs["source"] == source).sum())
    writer.add_rows("pairs", [row | {"sequence": place} for place, row in enumerate(rows, start)])
    return left_out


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
    replacing.rows = [row for row in replacing.rows if row["id"] not in staying]
    replacing.captures = [capture for capture in replacing.captures if capture.row["id"] not in staying]
