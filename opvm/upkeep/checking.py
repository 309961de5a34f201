"""Finding what would spoil training or its scores. Nothing is changed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opvm.curation.batches import for_each
from opvm.dataset import layout
from opvm.dataset.reading import Dataset
from opvm.dataset.settings import Settings
from opvm.dataset.status import WRITTEN
from opvm.errors import BadFileError
from opvm.imaging.stills import read_visible
from opvm.labels.boxes import clip_boxes
from opvm.labels.yolo import read_yolo
from opvm.progress import Progress, silent
from opvm.upkeep.ground import places_of
from opvm.upkeep.object_offsets import summarise_offsets
from opvm.upkeep.outcomes import ObjectOffsets
from opvm.upkeep.own_splits import due_a_split
from opvm.upkeep.pictures import in_shooting_order
from opvm.upkeep.stored import RESTORE
from opvm.upkeep.tallies import class_counts, pairs_by_split, tally

MISSING, UNREADABLE, SIZE, LABEL = "missing file", "unreadable file", "unequal sizes", "bad label"
UNUSED, ERROR, LEAK, LIST = "unused class", "over the error limit", "shared ground", "bad list"

_REWRITE = "Run `opvm split` to write it again"
_USE_OR_DROP = "Label some, check its spelling, or make a copy without it by `opvm export --to opvm --class NAME`"


class Fault(NamedTuple):
    kind: str
    subject: str  # a pair's id, a class or a file
    message: str


@dataclass(frozen=True)
class Checked:
    ok: bool
    faults: list[dict[str, str]]  # each with its kind, subject and message
    notes: list[str]  # worth knowing, and no fault
    pairs: dict[str, int]  # kept, by split
    boxes: dict[str, dict[str, int]]  # by split and class
    objects: ObjectOffsets
    error_not_measured: int  # kept pairs


def check(dataset: str | os.PathLike[str], *, progress: Progress = silent) -> Checked:
    """Decode every image and read every label and list. It takes no lock, so it works on a read-only disk."""
    data = Dataset.open(dataset)
    stored = in_shooting_order(data.pairs[data.pairs["rgb_path"].notna()])
    written, kept = (stored[stored["status"].isin(statuses)] for statuses in (WRITTEN, ["kept"]))
    columns = ["id", "rgb_path", "ir_path", "radiometric_path", "width", "height", "label_origin"]
    by_pair = for_each(
        lambda pair: list(_of_files(data, pair)), stored[columns].to_dict("records"), "Reading", progress
    )
    faults = [fault for its in by_pair for fault in its]
    broken = [fault.subject for fault in faults if fault.kind in (MISSING, UNREADABLE)]
    rejected = set(stored["id"][stored["decision"] == "reject"])
    faults = [fault for fault in faults if fault.subject not in rejected or fault.kind == LABEL]
    faults += [*_of_classes(data, written), *_of_errors(data, kept), *_of_lists(data, kept)]
    faults += _of_ground(data, stored[~stored["id"].isin(broken)], progress)
    counts = pairs_by_split(kept), tally(kept, data.boxes, data.classes)
    alignment = summarise_offsets(data.pairs, data.boxes), int(kept["error_px"].isna().sum())
    return Checked(not faults, [fault._asdict() for fault in faults], list(_notes(data, kept)), *counts, *alignment)


def _of_files(data: Dataset, pair: dict[Any, Any]) -> Iterator[Fault]:
    id_, sizes = pair["id"], {}
    for column in ("rgb_path", "ir_path", "radiometric_path"):
        if pd.isna(name := pair[column]):
            continue
        if not (data.path / name).is_file():
            yield Fault(MISSING, id_, f"{name} is missing. {RESTORE}.")
        elif column != "radiometric_path":
            try:
                sizes[name] = "{1}x{0}".format(*read_visible(data.path / name, grey=True).shape)
            except BadFileError as error:
                yield Fault(UNREADABLE, id_, f"{name}: {error.cause}. {RESTORE}.")
    if not pd.isna(pair["width"]):
        sizes["its row"] = f"{pair['width']}x{pair['height']}"
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        yield Fault(SIZE, id_, f"{found}. Restore the image from a copy.")
    yield from _of_label_file(data, id_, is_labelled=not pd.isna(pair["label_origin"]))


def _of_label_file(data: Dataset, id_: str, *, is_labelled: bool) -> Iterator[Fault]:
    name = layout.label_path(id_)
    if not (data.path / name).is_file():
        if is_labelled:
            yield Fault(MISSING, name, f"{name} is missing, so the pair would train as background. {_REWRITE}.")
        return
    try:
        labels = read_yolo(data.path / name, data.classes)
    except BadFileError as error:
        yield Fault(LABEL, id_, f"{name}: {error.cause}. {error.remedy}.")
        return
    for row in labels.bad_rows:
        yield Fault(LABEL, id_, f"{name}, line {row.line}: {row.cause} ({row.found}). Correct or delete that line.")
    if crossing := clip_boxes(labels.boxes).clipped:
        yield Fault(LABEL, id_, f"{name}: {crossing} of its boxes cross the image's edge. Draw them inside it.")


def _of_classes(data: Dataset, pairs: pd.DataFrame) -> Iterator[Fault]:
    """A recipe names the classes before anything is labelled, which is no fault."""
    if pairs["label_origin"].notna().any():
        totals = class_counts(pairs, data.boxes, data.classes).sum()
        for name in totals.index[totals == 0]:
            yield Fault(UNUSED, name, f"The class {name} has no box. {_USE_OR_DROP}.")


def _of_errors(data: Dataset, kept: pd.DataFrame) -> Iterator[Fault]:
    """A reviewer who accepts a pair overrules its estimate."""
    settings = data.manifest.settings or Settings()
    errors = kept["error_output_px" if settings.error_grid == "output" else "error_px"]
    is_over = (errors > settings.max_error_px) & kept["decision"].isna()
    for id_, error in zip(kept["id"][is_over], errors[is_over], strict=True):
        found = f"{id_} is off by {error:.1f} px, and the limit is {settings.max_error_px:g}"
        yield Fault(ERROR, id_, f"{found}. Mend it with `opvm register --fix`, or decide in `opvm review`.")


def _of_lists(data: Dataset, kept: pd.DataFrame) -> Iterator[Fault]:
    if not data.manifest.generation:
        return
    labelled = kept[kept["label_origin"].notna()]
    if not (data.path / layout.DATA_YAML).is_file():
        yield Fault(MISSING, layout.DATA_YAML, f"{layout.DATA_YAML} is missing. {_REWRITE}.")
    for split in layout.SPLITS:
        name = layout.list_path(split)
        if not (data.path / name).is_file():
            yield Fault(MISSING, name, f"{name} is missing. {_REWRITE}.")
            continue
        lines = (data.path / name).read_text("utf-8-sig", "replace").splitlines()
        listed = {Path(line.strip()).as_posix() for line in lines if line.strip()}
        if odd := listed ^ set(labelled["rgb_path"][labelled["split"] == split]):
            yield Fault(LIST, name, f"{name} and the tables disagree on {min(odd)} ({len(odd)} in all). {_REWRITE}.")


def _of_ground(data: Dataset, pairs: pd.DataFrame, progress: Progress) -> Iterator[Fault]:
    """Each pair of the later split is named once, with the pair that it shares most with."""
    splits = pairs["split"].where(pairs["status"].isin(WRITTEN))
    members = {split: np.flatnonzero(splits == split) for split in layout.SPLITS if (splits == split).any()}
    if len(members) < 2:
        return
    ids, places = pairs["id"].tolist(), places_of(data.path, pairs, when_in_doubt=False, progress=progress)
    for first, second in combinations(members, 2):
        shown_by = np.full(places.shape[1], -1)
        rows, columns = places[members[first]].nonzero()
        shown_by[columns] = members[first][rows]
        for pair in members[second].tolist():
            others = shown_by[places.indices[places.indptr[pair] : places.indptr[pair + 1]]]
            if len(others := others[others >= 0]):
                found = f"{ids[pair]} ({second}) shows the same ground as {ids[np.bincount(others).argmax()]} ({first})"
                yield Fault(LEAK, ids[pair], f"{found}. Run `opvm split --reshuffle`, or reject one of them.")


def _notes(data: Dataset, kept: pd.DataFrame) -> Iterator[str]:
    is_labelled = kept["label_origin"].notna()
    is_due = due_a_split(kept, data.manifest, is_asked=True)
    waiting = {
        "In review (`opvm review`)": (data.pairs["status"] == "review").sum(),
        "Kept, with part of the view not aligned (`opvm review`)": (
            kept["misaligned_region"].notna() & kept["decision"].isna()
        ).sum(),
        "Not labelled yet (`opvm export --to labelimg`)": (~is_labelled).sum(),
        "Labelled, but in no split (`opvm split`)": (is_labelled & is_due).sum(),
        "Left out by an official split (`opvm split --reshuffle`)": (kept["split"].isna() & ~is_due).sum(),
    }
    yield from (f"{what}: {count:,}." for what, count in waiting.items() if count)
    if is_labelled.any():
        listed = set(kept["split"][is_labelled])
        yield from (f"{layout.list_path(split)} is empty." for split in layout.SPLITS if split not in listed)
