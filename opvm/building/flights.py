"""One flight's photos and recordings, through every stage, in one commit."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opvm.building.aligning import VideoOptions
from opvm.building.cards import Flight
from opvm.building.job import Job
from opvm.building.outcome import SkippedFile
from opvm.building.photos import add_photos
from opvm.building.recordings import add_recordings
from opvm.building.rigs import UNNAMED
from opvm.dataset.manifest import Source
from opvm.dataset.sources import FileState, Seen, add_source, as_text, record_files, see_file, see_files


def see_flight(job: Job, flight: Flight) -> dict[Path, Seen]:
    def digests(paths: Sequence[Path]) -> Iterator[Seen]:
        return job.workshop.crew.each(see_file, paths, is_long=False, needs=_some_files(flight))

    return see_files(job.writer, flight.files, job.progress, digests)


def working_on(job: Job, flight: Flight, seen: Mapping[Path, Seen]) -> Job:
    """The job, with the workshop of this flight."""
    workshop = job.workshop.within(flight.root, [(path, one.digest) for path, one in seen.items()], flight.videos)
    return replace(job, workshop=replace(workshop, sources=_some_files(flight)))


def _some_files(flight: Flight) -> tuple[Path, ...]:
    return tuple(path for path in flight.files[:1] + flight.files[-1:] if path.exists())


def add_flight(
    job: Job, flight: Flight, seen: Mapping[Path, Seen], card_names: dict[Path, str], options: VideoOptions
) -> str | None:
    """Gives the flight's name in the dataset, or None if it has no pair of files at all."""
    writer, first_skipped = job.writer, len(job.skipped)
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
        ids = add_photos(job, source, card, flight.photos, seen)
        homes = writer.pairs["source"][writer.pairs["id"].isin(ids)]
        job.notes += [
            f"Photos of {flight.name} are in the dataset already, in {n}." for n in homes.unique() if n != source
        ]
    if flight.videos:
        left_out += add_recordings(job, source, card, flight, seen, options)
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
            rig.aircraft, rig.identified = job.aircraft, True
    if job.tags:
        own = job.writer.pairs[job.writer.pairs["source"] == source]
        tags = (json.dumps(json.loads(old) | dict(job.tags), ensure_ascii=False) for old in own["tags"].fillna("{}"))
        job.writer.update_pairs({pair_id: {"tags": new} for pair_id, new in zip(own["id"], tags, strict=True)})
