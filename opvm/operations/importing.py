"""Bringing pairs that someone else made into a dataset."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from opvm.adapters.box_intake import BoxIntake
from opvm.adapters.intake import Intake, Taken
from opvm.adapters.offers import Choices, Offer, OfferedPair, Side
from opvm.adapters.outcome import Imported, by_reason, count_splits
from opvm.adapters.recording import Recorder
from opvm.dataset.manifest import Manifest
from opvm.dataset.settings import read_recipe
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.labels.class_maps import ClassMap, read_class_map
from opvm.operations.changing import changing
from opvm.progress import Progress, silent
from opvm.upkeep.own_splits import due_a_split, set_own_split, with_own_split

KINDS = ("folder", "flir", "m3fd", "vedai", "dronevehicle", "llvip")

AnyPath = str | os.PathLike[str]

_BATCH = 4000  # pairs between commits, which bounds both memory and what a crash costs


def import_dataset(
    kind: str,
    source: AnyPath | None,
    output: AnyPath,
    *,
    classes: AnyPath | None = None,
    recipe: AnyPath | None = None,
    rgb: AnyPath | None = None,
    ir: AnyPath | None = None,
    labels: AnyPath | None = None,
    class_list: AnyPath | None = None,
    with_labels: bool = True,
    labelled_on: Side | None = None,
    splits: AnyPath | None = None,
    split: bool = True,
    size: int | None = None,
    fold: int | None = None,
    convention: str | None = None,
    terms: str | None = None,
    link: bool = False,
    progress: Progress = silent,
) -> Imported:
    """Add the pairs under `source` to the dataset `output`, which is made if need be. See docs/importing.md."""
    if kind.lower() not in KINDS:
        raise OpvmError(f"opvm cannot import {kind!r}. The kinds are {', '.join(KINDS)}.")
    if source is None:
        if rgb is None or ir is None:
            raise OpvmError("Name the folder to import, or its two halves with --rgb and --ir.")
        source = os.path.commonpath([Path(rgb).absolute().parent, Path(ir).absolute().parent])
        with_labels = with_labels and labels is not None  # whatever else lies beside the two is not theirs
    kind, source = kind.lower(), Path(source).absolute()
    adapter = import_module(f"opvm.adapters.{kind}")
    paths = {"rgb": rgb, "ir": ir, "labels": labels, "class_list": class_list, "splits": splits}
    located: dict[str, Any] = {name: _located(Path(path), source) for name, path in paths.items() if path is not None}
    choices = Choices(
        **located, with_labels=with_labels, labelled_on=labelled_on, size=size, fold=fold, convention=convention
    )
    for option in ("rgb", "ir", "size", "fold", "convention"):
        if getattr(choices, option) is not None and option not in adapter.OPTIONS:
            raise OpvmError(f"--{option} does not apply to `opvm import {kind}`. Leave it out.")
    class_map = _class_map(classes, recipe)
    with changing(Path(output), f"import {kind}", create=True) as writer:
        offer: Offer = adapter.offer(source, _kept_to(choices, writer.manifest, kind))
        offer.terms = terms or offer.terms
        boxes = BoxIntake(offer, _map_in_force(class_map, writer.manifest, kind), writer.manifest.classes)
        recorder = Recorder(writer, kind, offer, boxes)
        if offer.is_aligned:
            _take_aligned(writer, offer, recorder, link, progress)
        else:
            from opvm.adapters.registering import take_unaligned

            take_unaligned(writer, offer, recorder, progress)
        _settle_split(writer, offer, recorder, split, progress)
        return _outcome(writer, offer, recorder, boxes)


def _located(path: Path, source: Path) -> Path:
    """An option's path may be given from the source's folder."""
    return source / path if (source / path).exists() and not path.exists() else path.absolute()


def _class_map(classes: AnyPath | None, recipe: AnyPath | None) -> ClassMap | None:
    if classes is not None:
        return read_class_map(Path(classes))
    if recipe is None:
        return None
    stated = read_recipe(Path(recipe))
    beside = Path(recipe).parent / (stated.class_map or "")
    named = read_class_map(beside if beside.is_file() else stated.class_map) if stated.class_map else ClassMap()
    joined = named.with_classes(stated.classes)
    order = ClassMap().with_classes([*stated.classes, *joined.classes]).classes
    return replace(joined, classes=order) if order else None


def _kept_to(choices: Choices, manifest: Manifest, kind: str) -> Choices:
    """A public set has one fold, size and choice of labels in a dataset, since two would leak or disagree."""
    earlier: dict[str, Any] = next(
        (one.details.get("choices", {}) for one in manifest.sources.values() if one.kind == kind), {}
    )
    for option, value in earlier.items():
        if (asked := getattr(choices, option, None)) not in (None, value):
            raise OpvmError(
                f"The dataset has {kind} with --{option.replace('_', '-')} {value}, not {asked}. "
                "Leave the option out, or import into a new folder."
            )
    return replace(choices, **{field.name: earlier[field.name] for field in fields(choices) if field.name in earlier})


def _map_in_force(asked: ClassMap | None, manifest: Manifest, kind: str) -> ClassMap | None:
    """With no map given, that of the latest import that had one."""
    maps = {
        name: ClassMap(**one.details["class_map"])
        for name, one in manifest.sources.items()
        if "class_map" in one.details
    }
    for name, source in manifest.sources.items():
        if source.kind == kind != "folder" and source.labelled_classes:
            if asked and set(source.labelled_classes) - set(asked.classes):
                raise OpvmError(
                    f"The dataset has {name} with the classes {', '.join(source.labelled_classes)}. "
                    "To give it others, import into a new folder."
                )
            return asked or maps.get(name)
    return asked or next(reversed(maps.values()), None)


def _batches(pairs: Sequence[OfferedPair]) -> Iterator[Sequence[OfferedPair]]:
    """Each commit rewrites the tables, so their number is bounded too."""
    step = max(_BATCH, len(pairs) // 16)
    return (pairs[start : start + step] for start in range(0, len(pairs), step))


def _take_aligned(writer: Writer, offer: Offer, recorder: Recorder, link: bool, progress: Progress) -> None:
    intake, done, is_anything_whole = Intake(writer, offer, link=link), 0, False
    batch: list[Taken] = []
    for pairs in _batches(offer.pairs):
        try:
            for taken in intake.take(pairs):
                batch.append(taken)
                recorder.read_labels(taken)
                progress("Importing", done := done + 1, len(offer.pairs))
            is_anything_whole = is_anything_whole or any(not taken.faults for taken in batch)
            if not is_anything_whole:
                continue
            intake.render_measured(batch)
            recorder.record(batch)
        except OpvmError:
            writer.withdraw(intake.uncommitted)
            raise
        writer.commit()
        batch, intake.uncommitted = [], []
    if not is_anything_whole:
        first = f"{batch[0].pair.name}: {(batch[0].row or {}).get('skipped')}"
        raise OpvmError(f"None of the {len(batch):,} pairs in {offer.root} can be imported. The first is {first}.")


def _settle_split(writer: Writer, offer: Offer, recorder: Recorder, is_wanted: bool, progress: Progress) -> None:
    """Labelled pairs that come with no split get one, so that the dataset trains as it is."""
    source = writer.manifest.sources[recorder.source]
    if recorder.is_split_otherwise:
        offer.notes.append(
            "The dataset has split these pairs differently. They stay so, and new ones follow their ground."
        )
        set_own_split(source, None if is_wanted else "user")
    elif any(pair.split for pair in offer.pairs):
        set_own_split(source, "official" if offer.is_public else "user")
    elif recorder.source not in with_own_split(writer.manifest, "official"):
        set_own_split(source, None if is_wanted else "user")
    pairs = writer.pairs
    if due_a_split(pairs[pairs["source"] == recorder.source], writer.manifest, is_asked=False).any():
        from opvm.upkeep.splitting import split_pairs

        offer.notes.append("The split is opvm's own. It keeps pairs that show the same ground together.")
        offer.notes += split_pairs(writer, progress=progress).notes
    writer.commit()


def _outcome(writer: Writer, offer: Offer, recorder: Recorder, intake: BoxIntake) -> Imported:
    pairs = writer.pairs[among(writer.pairs["id"], recorder.ids) & writer.pairs["rgb_path"].notna()]
    boxes = writer.table("boxes")
    boxes = boxes.loc[among(boxes["id"], pairs["id"].tolist()), ["id", "label"]]
    by_class = boxes["label"].value_counts()
    source = writer.manifest.sources[recorder.source]
    return Imported(
        dataset=writer.path,
        source=recorder.source,
        added=recorder.added,
        pairs=len(pairs),
        labelled=int(pairs["label_origin"].notna().sum()),
        in_review=int((pairs["status"] == "review").sum()),
        boxes=len(boxes),
        classes={name: int(by_class.get(name, 0)) for name in source.labelled_classes or ()},
        counts=count_splits(pairs, boxes, offer.published),
        clipped_boxes=intake.tally.clipped,
        dropped_boxes=dict(intake.tally.dropped.most_common()),
        bad_rows=intake.tally.bad_rows,
        dropped_files=by_reason(recorder.left_out),
        left_out=recorder.left_out,
        terms=source.terms,
        notes=[*offer.notes, *_cautions(writer, recorder)],
    )


def _cautions(writer: Writer, recorder: Recorder) -> Iterator[str]:
    if recorder.labels_for_moved:
        yield (
            f"The labels of {recorder.labels_for_moved:,} pairs were not taken, as their images have been moved since. "
            "`opvm merge` with --drawn-on carries them along."
        )
    covered = {frozenset(one.labelled_classes) for one in writer.manifest.sources.values() if one.labelled_classes}
    if any(len(classes) < len(writer.manifest.classes) for classes in covered):
        yield "Not every source labels every class. For another trainer, use `opvm export` and not data.yaml."
