"""The build: sources in, a dataset out."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from opvm.annotating.batches import Frame
from opvm.annotating.merging import merge_labels
from opvm.building.ahead import in_turn
from opvm.building.aligning import VideoOptions
from opvm.building.cards import Flight, flights_in, named_flight
from opvm.building.flights import add_flight, working_on
from opvm.building.job import Job, SkippedFile
from opvm.building.summary import BuildResult, summarise
from opvm.building.waiting import register_waiting
from opvm.calibration.rig_file import read_calibration
from opvm.crews.cluster import cluster_at
from opvm.crews.crew import Crew
from opvm.crews.workshop import Workshop
from opvm.dataset.holding import scratch
from opvm.dataset.settings import Recipe, Settings, read_recipe, settled
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.flights.telemetry import read_track
from opvm.operations.changing import changing
from opvm.progress import Progress, silent
from opvm.upkeep.deduplicating import keep_most_varied, mark_duplicates
from opvm.upkeep.splitting import split_pairs

PathLike = str | os.PathLike[str]


def build(
    sources: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    rgb: PathLike | None = None,
    ir: PathLike | None = None,
    log: PathLike | None = None,
    calib: PathLike | None = None,
    labels: Iterable[PathLike] = (),
    drawn_on: Frame | None = None,
    recipe: PathLike | None = None,
    rig: str | None = None,
    offset_s: float | None = None,
    ir_fps: float | None = None,
    min_new_view: float | None = None,
    count: int | None = None,
    tags: Mapping[str, str] | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> BuildResult:
    """Add flights to a dataset, making it if need be. The keywords are the options of `opvm build`.

    Each flight is committed on its own, and what the dataset has already is not built again. Nor is what an
    interrupted build had finished.
    """
    places = [sources] if isinstance(sources, str | os.PathLike) else sources
    flights = _flights(list({Path(place).resolve(): place for place in places}.values()), rgb, ir)
    if not all(math.isfinite(number) for number in (offset_s, ir_fps) if number is not None):
        raise OpvmError("The offset and the frame rate must be finite numbers.")
    options = VideoOptions(offset_s, ir_fps, read_track(Path(log)) if log else None)
    calibration = read_calibration(Path(calib)) if calib else None
    plan = read_recipe(Path(recipe)) if recipe else Recipe()
    asked = plan.asked() | ({} if min_new_view is None else {"min_new_view": min_new_view})
    with (
        nullcontext(Crew()) if scheduler is None else cluster_at(scheduler) as crew,
        changing(Path(output), "build", create=True) as writer,
        scratch(writer) as folder,
    ):
        settings = _settle_settings(writer, asked)
        writer.manifest.classes = list(dict.fromkeys([*writer.manifest.classes, *plan.classes]))
        workshop = Workshop(folder, crew).within(version("opvm"), settings, options.of_timing())
        job = Job(writer, workshop, settings, progress, calibration, rig, tags or {})
        if options != VideoOptions() and not any(flight.videos for flight in flights):
            job.notes.append("--log, --offset and --ir-fps are for video, so they were not used.")
        before = set(writer.pairs["id"])
        if count is not None:  # what an interrupted run of this build added is new too
            first_try = replace(workshop, crew=Crew()).within("count", [flight.files for flight in flights])
            before = first_try.once(before.copy)
        names = _add_flights(job, flights, options)
        if not names:
            raise OpvmError(_nothing_found(flights, job))
        written = writer.pairs[writer.pairs["source"].isin(names) & writer.pairs["rgb_path"].notna()]
        if settings.height_range_m and (unknown := int(written["height_m"].isna().sum())):
            job.notes.append(f"Pairs of unknown height, to which the range of heights could not be applied: {unknown}.")
        if count is not None:
            keep_most_varied(writer, _ids_of(writer, names) - before, count, progress=progress)
        merged = None
        if labels := list(labels):
            writer.commit()  # a fault in the labels must not cost the pairs
            merged = merge_labels(
                writer, labels, classes=plan.class_map, drawn_on=drawn_on, sources=names, progress=progress
            )
        job.notes += split_pairs(writer, progress=progress).notes if merged else []
        writer.commit()
        was_decided = writer.pairs["decision"][writer.pairs["source"].isin(names)].notna().any()
        result = summarise(job, names, len(_ids_of(writer, names) - before), merged)
    if not (result.written or result.counts["duplicate"] or result.waiting_for_rig or was_decided):
        raise OpvmError(_nothing_kept(result))
    return result


def _settle_settings(writer: Writer, asked: dict[str, Any]) -> Settings:
    stored = writer.manifest.settings
    if asked and writer.pairs["skipped"].notna().all():  # nothing was built under them, so they bind nobody
        stored = None
        writer.add_rows("pairs", [], replacing=writer.pairs["skipped"].notna())
        writer.add_rows("files", [], replacing=writer.table("files")["source"].notna())
        writer.manifest.sources.clear()
    writer.manifest.settings = settled(stored, asked, writer.path)
    return writer.manifest.settings


def _add_flights(job: Job, flights: Sequence[Flight], options: VideoOptions) -> list[str]:
    """Gives the names, in the dataset, of those that have pairs."""
    writer, names = job.writer, []
    cards: dict[Path, str] = {}
    with closing(in_turn(job, flights, options)) as turns:
        for flight, seen in turns:
            known, own = _with_images(writer), working_on(job, flight, seen)
            if name := add_flight(own, flight, seen, cards, options):
                names.append(name)
                register_waiting(own)
                mark_duplicates(writer, _with_images(writer) - known, progress=job.progress)
                writer.commit()
            own.workshop.clear()
    return list(dict.fromkeys(names))


def _ids_of(writer: Writer, sources: Sequence[str]) -> set[str]:
    return set(writer.pairs["id"][writer.pairs["source"].isin(sources)])


def _with_images(writer: Writer) -> set[str]:
    return set(writer.pairs["id"][writer.pairs["rgb_path"].notna()])


def _flights(sources: Sequence[PathLike], rgb: PathLike | None, ir: PathLike | None) -> list[Flight]:
    if (rgb is None) != (ir is None):
        raise OpvmError("--rgb and --ir go together. Name both cameras' files, or neither.")
    if rgb is None or ir is None:
        if not sources:
            raise OpvmError("There is nothing to build. Give a folder as copied off the card, or --rgb and --ir.")
        return [flight for source in sources for flight in flights_in(Path(source))]
    # The named files are often those of a SOURCE whose names do not tell.
    inside = [Path(source) for source in sources if Path(source, rgb).exists() and not Path(rgb).exists()]
    rgb, ir = (Path(*inside[:1], path) for path in (rgb, ir))
    named = named_flight(rgb, ir)
    others = [flight for source in sources for flight in flights_in(Path(source), without=(rgb, ir))]
    return [named, *others]


def _nothing_found(flights: Sequence[Flight], job: Job) -> str:
    places = ", ".join(dict.fromkeys(str(flight.root) for flight in flights)) or "the source"
    return "\n".join(
        [
            f"No pair of visible and thermal files could be used in {places}.",
            *_listed(job.skipped),
            *job.notes,
            "If the names do not tell which camera made a file, name them with --rgb and --ir.",
        ]
    )


def _nothing_kept(result: BuildResult) -> str:
    causes = [f"  {count}: {cause}" for reasons in result.reasons.values() for cause, count in reasons.items()]
    return "\n".join(
        [
            f"No pair could be built from {', '.join(result.flights)}.",
            *causes,
            *_listed(result.skipped_files),
            *result.notes,
            f"{result.dataset} records them.",
        ]
    )


def _listed(skipped: Sequence[SkippedFile]) -> list[str]:
    more = [f"  ... and {len(skipped) - 8} more"] * (len(skipped) > 8)
    return [*(f"  {one.path}: {one.reason}" for one in skipped[:8]), *more]
