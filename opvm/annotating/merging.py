"""Merge annotators' labels into a dataset."""

import gc
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import pandas as pd

from opvm.annotating.agreement import agreement
from opvm.annotating.ballots import (
    EDITED_IN_PLACE,
    IMAGE_OF_VIEW,
    IMPORTED,
    Ballot,
    boxes_by,
    current_ballots,
    store_ballots,
)
from opvm.annotating.batches import Batch, Frame, View
from opvm.annotating.classes import match_classes, refuse_unlisted_ids
from opvm.annotating.collecting import Collector
from opvm.annotating.frames import Carrier
from opvm.annotating.identity import folder_key, in_order_of_work, name_annotators
from opvm.annotating.left_in import Suggestions
from opvm.annotating.outcome import Merged as Merged
from opvm.annotating.outcome import Read as Read
from opvm.annotating.pair_names import PairNames
from opvm.annotating.returns import Handouts, drop_blind_sheets
from opvm.annotating.tallying import MERGED, tally
from opvm.dataset.status import WRITTEN
from opvm.dataset.tables import among
from opvm.dataset.writing import EDITED, Writer
from opvm.errors import OpvmError
from opvm.labels.class_maps import ClassMap, read_class_map
from opvm.progress import Progress, silent
from opvm.upkeep.object_offsets import measure_offsets
from opvm.upkeep.own_splits import due_a_split

Place = str | os.PathLike[str]
Labels = Place | Iterable[Place] | Mapping[str, Place]


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Boxes hold no cycles, and searching half a million of them for some takes a quarter of a merge's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_garbage_collection()
def merge_labels(
    writer: Writer,
    labels: Labels,
    *,
    quorum: int | None = None,
    classes: Place | None = None,
    drawn_on: Frame | None = None,
    view: View | None = None,
    sources: Collection[str] = (),
    progress: Progress = silent,
) -> Merged:
    """`merge` within a larger change, which the caller commits next. An error leaves the writer as it was."""
    _check_options(writer, quorum, drawn_on, view, sources)
    class_map = read_class_map(os.fspath(classes)) if classes else ClassMap()
    collector = Collector(PairNames(writer.pairs, sources), progress)
    batches = [batch for name, path in named_paths(labels) for batch in _collected(collector, name, path)]
    if not batches and writer.table("ballots").empty:
        raise OpvmError(f"{writer.path} holds no annotator's labels yet. Name the folders to merge.")
    carrier = Carrier(writer.pairs, writer.manifest, drawn_on)
    frames = {batch: dict(carrier.carry(batch)) for batch in batches}
    ids = {pair_id for batch in batches for pair_id in batch.sheets}
    earlier, handouts = current_ballots(writer, ids), Handouts(writer)
    suggestions = Suggestions(writer, ids)
    for batch in batches:
        suggestions.mark(batch)
    notes = name_annotators(batches, earlier.values(), writer.table("ballots"), handouts)
    corrected = {(ballot.id, ballot.annotator) for ballot in earlier.values() if ballot.corrects}
    untouched = {batch: handouts.apply(batch, corrected, view) for batch in batches}
    voted = {(ballot.id, ballot.annotator) for ballot in earlier.values() if not ballot.corrects}
    models = {batch: suggestions.drop_untouched(batch, voted) for batch in batches}
    refuse_unlisted_ids(batches)
    bad_rows = [row for batch in batches for sheet in batch.sheets.values() for row in sheet.bad_rows]
    blind = drop_blind_sheets(batches, writer)
    writer.manifest.classes, dropped = match_classes(batches, writer.manifest.classes, class_map)

    new = [ballot for batch in in_order_of_work(batches) for ballot in _ballots(batch)]
    ids = {ballot.id for ballot in new} if batches else set(writer.table("ballots")["id"])
    # Only a review that began from an edit supersedes it.
    answered = {id_ for batch in batches for id_, sheet in batch.sheets.items() if sheet.corrects and sheet.is_answer}
    held = ids.intersection(writer.pairs["id"][writer.pairs["label_origin"] == EDITED]) - answered
    stored = store_ballots(writer, [*_standing_labels(writer, ids - held), *new], earlier)
    progress("Voting", 0, 1)
    result = tally(writer, ids, quorum=quorum, held=held, changed={ballot.id for ballot in stored.changed})
    measure_offsets(writer, ids, progress=progress)
    apart = writer.pairs.query("status == 'review'").dropna(subset="object_issue")
    apart = apart[among(apart["id"], ids)]

    replaced = Counter(ballot.folder for ballot in stored.replaced)
    superseded = held | {pair_id for pair_id, _ in corrected}
    labelled = writer.pairs[writer.pairs["label_origin"].notna()]
    return Merged(
        pairs=len(ids - held),
        boxes=result.boxes,
        disputes=result.disputes,
        classes=writer.manifest.classes,
        waiting=dict(zip(apart["id"], apart["object_issue"], strict=True)) | result.waiting,
        held=sorted({one.id for one in stored.changed if one.id in (held if one.corrects else superseded)}),
        unsplit=int(due_a_split(labelled, writer.manifest, is_asked=True).sum()),
        read=[
            _read(one, frames[one], replaced[folder_key(one)], untouched[one], models[one], blind[one])
            for one in batches
        ],
        agreement=agreement(writer.table("ballots"), writer.table("votes")),
        mixups=result.mixups,
        bad_rows=[str(row) for row in (*bad_rows, *collector.strays)],
        left_out=collector.left_out,
        clipped=carrier.clipped,
        outside=carrier.outside,
        dropped=dict(dropped),
        notes=[*notes, *_in_no_list(labelled[among(labelled["id"], ids)])],
    )


def _check_options(
    writer: Writer, quorum: int | None, drawn_on: str | None, view: str | None, sources: Collection[str]
) -> None:
    if quorum is not None and quorum < 1:
        raise OpvmError(f"The quorum is {quorum}. It must be at least 1; leave it out for a majority.")
    choices = [
        (drawn_on, get_args(Frame)),
        (view, get_args(View)),
        *((one, writer.manifest.sources) for one in sources),
    ]
    for value, allowed in choices:
        if value is not None and value not in allowed:
            raise OpvmError(f"There is no {value!r} to choose. The choices are: {', '.join(allowed)}.")


def named_paths(labels: Labels) -> list[tuple[str, Path]]:
    if isinstance(labels, Mapping):
        return [(name, Path(path)) for name, path in labels.items()]
    named = {}
    for place in [labels] if isinstance(labels, str | os.PathLike) else labels:
        name, _, path = os.fspath(place).partition("=")
        name, path = (name, path) if path and not Path(place).exists() else ("", os.fspath(place))
        named[Path(path).resolve()] = name.strip(), Path(path).expanduser()
    return list(named.values())


def _collected(collector: Collector, name: str, path: Path) -> list[Batch]:
    """A path is one person's, unless it holds several batches on the same images."""
    batches = collector.collect(path)
    is_one_person = sum(len(batch.sheets) for batch in batches) == len(set().union(*(one.sheets for one in batches)))
    if name and not is_one_person:
        raise OpvmError(f"{path} holds several sets of labels for the same images. Name each on its own, or none.")
    for batch in batches:
        batch.annotator, batch.named_after = name, path if is_one_person and path.is_dir() else batch.path
    return batches


def _ballots(batch: Batch) -> list[Ballot]:
    """A file with nothing but bad rows does not say that nothing is there."""
    folder = folder_key(batch)
    return [
        Ballot(sheet.pair_id, batch.annotator, sheet.corrects, sheet.boxes, not sheet.bad_rows, sheet.view, folder)
        for sheet in batch.sheets.values()
        if sheet.boxes or not sheet.bad_rows
    ]


def _standing_labels(writer: Writer, ids: set[str]) -> list[Ballot]:
    """Labels that no merge made are people's work too: an import votes, and an edit is kept as a correction.

    A release has merged labels without their ballots. They vote as imported ones do.
    """
    pairs = writer.pairs[among(writer.pairs["id"], ids) & writer.pairs["label_origin"].notna()]
    pairs = pairs[(pairs["label_origin"] != MERGED) | ~among(pairs["id"], writer.table("ballots")["id"].unique())]
    boxes = boxes_by(writer.table("boxes"), "id", pairs["id"].tolist())
    views = {image: view for view, image in IMAGE_OF_VIEW.items()}
    return [
        Ballot(id_, EDITED_IN_PLACE if is_edit else IMPORTED, is_edit, boxes[id_], view=views.get(image))
        for id_, is_edit, image in zip(pairs["id"], pairs["label_origin"] == EDITED, pairs["labelled_on"], strict=True)
    ]


def _in_no_list(pairs: pd.DataFrame) -> Iterator[str]:
    states = pairs["status"].where(~pairs["status"].isin(WRITTEN), pairs["split"].where(pairs["split"] == "excluded"))
    if counts := ", ".join(f"{count:,} {state}" for state, count in states.value_counts().items()):
        yield f"Pairs whose labels are stored, but which enter no list: {counts}."


def _read(batch: Batch, frames: dict[Frame, int], replaced: int, *dropped: int) -> Read:
    sheets = batch.sheets.values()
    boxes, corrections = sum(len(sheet.boxes) for sheet in sheets), sum(sheet.corrects for sheet in sheets)
    return Read(batch.path, batch.annotator, len(sheets), boxes, frames, corrections, replaced, *dropped)
