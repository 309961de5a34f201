"""The build: flights in, pairs out."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvm.annotating.merging import Merged, merge_labels, named_paths
from opvm.building.ahead import in_turn
from opvm.building.aligning import VideoOptions
from opvm.building.cards import Flight, flights_in, named_flight
from opvm.building.contradictions import review_contradicted
from opvm.building.flights import add_flight, working_on
from opvm.building.job import Job
from opvm.building.order import Order
from opvm.building.outcome import BuildResult, SkippedFile
from opvm.building.summary import summarise
from opvm.building.waiting import register_waiting
from opvm.building.workshop import workshop_of
from opvm.calibration.rig_file import read_calibration
from opvm.crews.crew import Crew
from opvm.dataset.settings import Recipe, Settings, read_recipe, settled
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError, InterruptionError, OpvmError
from opvm.flights.telemetry import read_track
from opvm.labels.class_maps import named_beside
from opvm.progress import Progress
from opvm.upkeep.deduplicating import keep_most_varied, mark_duplicates
from opvm.upkeep.splitting import split_pairs


def build_into(writer: Writer, order: Order, crew: Crew, progress: Progress) -> BuildResult:
    """Each flight is committed on its own. The caller commits what follows the last."""
    for _, path in named_paths(order.labels):  # said now, and not after hours of building
        if not path.exists():
            raise BadFileError(path, "it does not exist", "Check the path after --labels")
    flights = _flights(order)
    options = VideoOptions(order.offset_s, order.ir_fps, read_track(order.log) if order.log else None)
    calibration = read_calibration(order.calib) if order.calib else None
    recipe = read_recipe(order.recipe) if order.recipe else Recipe()
    class_map = named_beside(order.recipe, recipe.class_map) if order.recipe and recipe.class_map else None
    asked = recipe.asked() | ({} if order.min_new_view is None else {"min_new_view": order.min_new_view})
    settings = _settle_settings(writer, asked)
    writer.manifest.classes = list(dict.fromkeys([*writer.manifest.classes, *recipe.classes]))
    workshop = workshop_of(writer, crew, settings, options.of_timing())
    job = Job(writer, workshop, settings, progress, calibration, order.rig, order.tags)
    if options != VideoOptions() and not any(flight.videos for flight in flights):
        job.notes.append("--log, --offset and --ir-fps are for video, so they were not used.")
    before, registered = frozenset(writer.pairs["id"]), _with_images(writer)
    if order.count is not None:  # what an interrupted run of this build added is new too
        before = writer.notebook.notes("count").once([flight.files for flight in flights], lambda: before)
    names = _add_flights(job, flights, options)
    if not names:
        raise OpvmError(_nothing_found(flights, job))
    own = writer.pairs[writer.pairs["source"].isin(names)]
    if settings.height_range_m and (unknown := int(own["height_m"][own["rgb_path"].notna()].isna().sum())):
        job.notes.append(f"Pairs of unknown height, to which the range of heights could not be applied: {unknown}.")
    calibrated = {rig.source for rig in writer.manifest.rigs.values() if rig.calibrated}
    if calibration and not registered.isdisjoint(own["id"][~own["source"].isin(calibrated)]):
        job.notes.append(
            "--calib does not move the pairs of an earlier build. If that had no calibration, build into a new folder."
        )
    new = set(own["id"]) - before
    over_count = {} if order.count is None else keep_most_varied(writer, new, order.count, progress=progress)
    merged = _add_labels(job, order, class_map, names) if order.labels else None
    return summarise(job, names, len(new), over_count, merged)


def _add_labels(job: Job, order: Order, class_map: Path | None, flights: Sequence[str]) -> Merged:
    writer, progress = job.writer, job.progress
    writer.commit()  # a fault in the labels must not cost the pairs
    try:
        merged = merge_labels(
            writer, order.labels, classes=class_map, drawn_on=order.drawn_on, sources=flights, progress=progress
        )
    except InterruptionError:
        raise
    except OpvmError as error:
        command = shlex.join(["opvm", "merge", str(writer.path), *order.labels])
        raise OpvmError(f"{error}\nThe pairs are built. To add only the labels, run: {command}") from error
    split = split_pairs(writer, progress=progress)
    shares = ", ".join(f"{pairs:,} {name}" for name, pairs in split.pairs.items() if pairs)
    job.notes += [f"The dataset's split: {shares}.", *split.notes]
    return replace(merged, unsplit=0)


def why_empty(writer: Writer, result: BuildResult) -> str | None:
    """The message for a build that came to nothing."""
    was_decided = writer.pairs["decision"][writer.pairs["source"].isin(result.flights)].notna().any()
    is_empty = not (result.written or result.counts["duplicate"] or result.waiting_for_rig or was_decided)
    return _nothing_kept(result) if is_empty else None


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
            known_rigs = set(writer.manifest.rigs)
            if name := add_flight(own, flight, seen, cards, options):
                names.append(name)
                review_contradicted(own, name, known_rigs)
                register_waiting(own, flight, name)
                mark_duplicates(writer, _with_images(writer) - known, progress=job.progress)
                writer.commit()
            own.workshop.clear()
            flight.opened = None
    return list(dict.fromkeys(names))


def _with_images(writer: Writer) -> set[str]:
    return set(writer.pairs["id"][writer.pairs["rgb_path"].notna()])


def _flights(order: Order) -> list[Flight]:
    named = order.named_files
    sources = {source.resolve(): source for source in order.sources}.values()
    found = [flight for source in sources for flight in flights_in(source, without=named)]
    return [named_flight(*named), *found] if named else found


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
