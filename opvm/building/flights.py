"""One flight's photos and recordings, through every stage, in one commit."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from opvm.building.cards import Flight
from opvm.building.job import Job, SkippedFile
from opvm.building.logs import whole_flight_logs
from opvm.building.photos import add_photos
from opvm.building.registering import plan
from opvm.building.rigs import UNNAMED, aircraft_name
from opvm.building.spool import Spool
from opvm.building.storing import store_all
from opvm.building.videos import SYNC_ISSUE, Sampled, VideoOptions, sample
from opvm.dataset.holding import scratch
from opvm.dataset.manifest import Source
from opvm.dataset.sources import FileState, Seen, add_source, as_text, record_files, relative_to_source, see_files
from opvm.flights.content import digest_of
from opvm.flights.footage import Footage
from opvm.flights.pairing import LeftOut
from opvm.flights.recordings import Recording
from opvm.flights.telemetry import Track

_FILE_COLUMNS = ["rgb_path", "ir_path", "radiometric_path", "preview_path"]


def add_flight(job: Job, flight: Flight, card_names: dict[Path, str], options: VideoOptions) -> str | None:
    """Gives the flight's name in the dataset, or None if it has no pair of files at all."""
    writer, first_skipped = job.writer, len(job.skipped)
    photo_files = [path for pair in flight.photos for path in (pair.rgb, pair.ir)]
    seen = see_files(writer, [*photo_files, *flight.videos, *flight.frames], job.progress)
    if not seen:
        job.skipped += [SkippedFile(one.path, one.reason) for one in flight.left_out if one.kind != "spare"]
        return None
    entry = Source(kind="flight", location=as_text(str(flight.root)))
    source = add_source(writer, as_text(flight.name), entry, [one.digest for one in seen.values()])
    card = card_names.setdefault(flight.card, source)
    _rename_and_tag(job, source)

    states: dict[Path, tuple[FileState, str]] = dict.fromkeys(seen, ("used", ""))
    left_out = list(flight.left_out)
    if flight.photos:
        add_photos(job, source, card, flight.photos, seen)
    if flight.videos:
        left_out += _add_videos(job, source, card, flight, seen, options)
    states |= {one.path: ("unreadable", one.reason) for one in job.skipped[first_skipped:] if one.path in states}
    states |= {one.path: (one.kind, one.reason) for one in left_out}
    job.skipped[first_skipped:] = sorted(job.skipped[first_skipped:], key=lambda one: one.path)
    job.skipped += [SkippedFile(one.path, one.reason) for one in left_out if one.kind != "spare"]
    if not (writer.pairs["source"] == source).any():
        del writer.manifest.sources[source], card_names[flight.card]
        return None
    record_files(writer, source, states, seen)
    return source


def _rename_and_tag(job: Job, source: str) -> None:
    """A name or tags given now also apply to what an earlier build took from this flight."""
    for rig in job.writer.manifest.rigs.values():
        if job.aircraft and rig.source == source and rig.aircraft.startswith(UNNAMED):
            rig.aircraft = job.aircraft
    if job.tags:
        own = job.writer.pairs[job.writer.pairs["source"] == source]
        tags = (json.dumps(json.loads(old) | dict(job.tags), ensure_ascii=False) for old in own["tags"].fillna("{}"))
        job.writer.update_pairs({pair_id: {"tags": new} for pair_id, new in zip(own["id"], tags, strict=True)})


def _add_videos(
    job: Job, source: str, card: str, flight: Flight, seen: Mapping[Path, Seen], options: VideoOptions
) -> list[LeftOut]:
    writer = job.writer
    done = writer.manifest.sources[source].details.setdefault("recordings", {})
    files = writer.table("files")
    is_settled = (files["source"] == source) & files["state"].isin(["used", "spare"])
    settled = dict(zip(files["digest"][is_settled], files["reason"][is_settled], strict=True))
    if options.offset_s is None and all(seen[path].digest in settled for path in [*flight.videos, *flight.frames]):
        return [LeftOut(path, why, "spare") for path in flight.videos if (why := settled[seen[path].digest])]

    recordings, left_out, opened = flight.recordings()
    with ExitStack() as stack:
        for footage in opened:
            stack.callback(footage.close)
        spool = Spool(stack.enter_context(scratch(writer)))
        logs: Sequence[Track] = (
            [] if options.log else whole_flight_logs(flight.root, *(p.parent for p in flight.videos))
        )
        results: list[tuple[Recording, Sampled]] = []
        for recording in recordings:
            both = recording.rgb.footage, recording.ir.footage
            content = digest_of(" ".join(seen[path].digest for footage in both for path in footage.files).encode())
            if before := done.get(content):
                if options.offset_s is None or (before["method"], before["offset_s"]) == ("given", options.offset_s):
                    continue
                _withdraw(job, source, before)
            _note_damage(job, both)
            serials = [footage.serial for footage in both] + [track.serial for track in [options.log] if track]
            aircraft = aircraft_name(job, next(filter(None, serials), None), card)
            sampled = sample(job, source, aircraft, recording, content, options, logs, spool)
            results.append((recording, sampled))
            names = {
                "rgb": relative_to_source(writer, source, both[0].path),
                "ir": relative_to_source(writer, source, both[1].path),
            }
            done[content] = names | {key: _rounded(value) for key, value in asdict(sampled.timing).items()}
            if not sampled.rows:
                cause = (
                    f"it does not overlap {both[1].path.name} in time, at an offset of {sampled.timing.offset_s:g} s"
                )
                left_out.append(LeftOut(both[0].path, cause, "unpaired"))
                del done[content]
        captures = [capture for _, sampled in results for capture in sampled.captures]
        stored = {row["id"]: row for row in store_all(job, plan(job, source, captures))} if captures else {}
    rows = []
    for recording, sampled in results:
        own = [stored.get(row["id"], row) for row in sampled.rows]
        rows += own
        if unsure := sum(row["sync_issue"] == SYNC_ISSUE and bool(row.get("rgb_path")) for row in own):
            job.notes.append(
                f"{recording.rgb.footage.path.name}: the time offset could not be found from the pictures, so "
                f"{unsure} pairs in which something moves wait for review. If you know it, build again with --offset."
            )
    start = int((writer.pairs["source"] == source).sum())
    writer.add_rows("pairs", [row | {"sequence": place} for place, row in enumerate(rows, start)])
    return left_out


def _note_damage(job: Job, both: Sequence[Footage]) -> None:
    for footage in both:
        promised = len(footage) + footage.frames_missing
        note = f"{footage.path.name} is cut off: {len(footage)} of {promised} frames can be read."
        if footage.frames_missing and note not in job.notes:
            job.notes.append(note)


def _withdraw(job: Job, source: str, recording: Mapping[str, str]) -> None:
    """Take out a recording's pairs before it is built at another offset. Those that people have worked on stay."""
    writer = job.writer
    pairs = writer.pairs
    own = (pairs["source"] == source) & (pairs["rgb_file"] == recording["rgb"]) & (pairs["ir_file"] == recording["ir"])
    worked_on = (
        pairs["label_origin"].notna() | pairs["decision"].notna() | pairs["id"].isin(writer.table("handouts")["id"])
    )
    gone = own & ~worked_on
    if staying := int((own & worked_on).sum()):
        job.notes.append(
            f"{recording['rgb']}: {staying} pairs stay at the old offset, since people have worked on them."
        )
    writer.discard([path for column in _FILE_COLUMNS for path in pairs[column][gone].dropna()])
    writer.add_rows("pairs", [], replacing=gone)


def _rounded(value: object) -> object:
    return round(float(value), 7) if isinstance(value, float) else value
