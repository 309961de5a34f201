"""The work of an import."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from opvm.adapters.box_intake import BoxIntake
from opvm.adapters.intake import Intake, Taken
from opvm.adapters.offers import Choices, Offer, OfferedPair
from opvm.adapters.outcome import Imported, by_reason, count_splits
from opvm.adapters.recording import Recorder
from opvm.dataset.manifest import Manifest
from opvm.dataset.settings import read_recipe
from opvm.dataset.stamps import Watched
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.labels.class_maps import ClassMap, named_beside, read_class_map
from opvm.operations.import_request import ImportRequest
from opvm.parallel import contained
from opvm.progress import Progress
from opvm.shipped import shipped_folder
from opvm.upkeep.own_splits import due_a_split, set_own_split, with_own_split

_BATCH = 4000  # pairs whose rows and boxes are held as Python objects at once
_SYSTEM_FAULT = re.compile("|".join(re.escape(os.strerror(number)) for number in errno.errorcode))


def take_in(writer: Writer, request: ImportRequest, progress: Progress) -> tuple[Imported, Imported | None]:
    """What it did, and what it would report if run again. The caller commits."""
    kind, source = request.kind, request.source
    adapter = import_module(f"opvm.adapters.{kind}")
    located: dict[str, Any] = {name: _located(path, source) for name, path in request.paths.items()}
    choices = Choices(**located, **request.choices)
    for option in ("rgb", "ir", "size", "fold", "convention"):
        if getattr(choices, option) is not None and option not in adapter.OPTIONS:
            raise OpvmError(f"--{option} does not apply to `opvm import {kind}`. Leave it out.")
    class_map = _class_map(request.classes, request.recipe)
    offer: Offer = adapter.offer(source, _kept_to(choices, writer.manifest, kind))
    offer.terms = request.terms or offer.terms
    boxes = BoxIntake(offer, _map_in_force(class_map, writer.manifest, kind), writer.manifest.classes)
    recorder = Recorder(writer, kind, offer, boxes)
    if offer.is_aligned:
        _take_aligned(writer, offer, recorder, request.link, progress)
    else:
        from opvm.adapters.registering import take_unaligned

        take_unaligned(writer, offer, recorder, progress)
    _settle_split(writer, offer, recorder, request.split, progress)
    imported = _outcome(writer, offer, recorder, boxes)
    # A card or a server that failed may answer next time, with nothing to show that it has changed.
    may_mend = any(_SYSTEM_FAULT.search(one.reason) for one in imported.left_out)
    return imported, None if may_mend else replace(imported, added=0)


def inputs_of(request: ImportRequest) -> Iterator[Watched]:
    paths, link = request.paths, request.link
    # Two named folders may have a whole disk around them.
    if "rgb" not in paths or (request.choices["with_labels"] and "labels" not in paths):
        yield Watched(request.source, by_content_time=link)
    else:
        yield Watched(request.source, deep=False, endings=(".txt", ".xml", ".json", ".yaml", ".yml", ".names"))
    for place in dict.fromkeys(one for path in paths.values() for one in (path.absolute(), request.source / path)):
        yield Watched(place, by_content_time=link)
    maps = [request.classes] if request.classes else []
    if request.recipe and not request.classes:
        maps.append(request.recipe)
        if named := read_recipe(request.recipe).class_map:
            maps += [Path(named), request.recipe.parent / named]
    yield from map(Watched, [*maps, shipped_folder("annotations"), shipped_folder("pipelines")] if maps else ())


def _located(path: Path, source: Path) -> Path:
    """An option's path may be given from the source's folder."""
    return source / path if (source / path).exists() and not path.exists() else path.absolute()


def _class_map(classes: Path | None, recipe: Path | None) -> ClassMap | None:
    if classes is not None:
        return read_class_map(classes)
    if recipe is None:
        return None
    stated = read_recipe(recipe)
    named = read_class_map(named_beside(recipe, stated.class_map)) if stated.class_map else ClassMap()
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
    """Each batch copies the tables, so their number is bounded too."""
    step = max(_BATCH, len(pairs) // 16)
    return (pairs[start : start + step] for start in range(0, len(pairs), step))


def _take_aligned(writer: Writer, offer: Offer, recorder: Recorder, link: bool, progress: Progress) -> None:
    intake, done, is_anything_whole = Intake(writer, offer, link=link), 0, False
    batch: list[Taken] = []
    before = writer.pairs
    try:
        with contained():
            for pairs in _batches(offer.pairs):
                for taken in intake.take(pairs):
                    batch.append(taken)
                    recorder.read_labels(taken)
                    progress("Importing", done := done + 1, len(offer.pairs))
                if is_anything_whole := is_anything_whole or any(not taken.faults for taken in batch):
                    intake.render_measured(batch)
                    recorder.record(batch)
                    batch = []
    except OpvmError:
        writer.withdraw(intake.unused_files(before))
        raise
    if not is_anything_whole:
        first = f"{batch[0].pair.name}: {(batch[0].row or {}).get('skipped')}"
        raise OpvmError(f"None of the {len(batch):,} pairs in {offer.root} can be imported. The first is {first}.")
    writer.discard(intake.unused_files(writer.pairs))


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
        try:
            offer.notes += split_pairs(writer, progress=progress).notes
        except OpvmError:
            writer.commit()  # so that the pair whose image is damaged can be rejected
            raise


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
    labelled = writer.manifest.sources[recorder.source].labelled_classes or ()
    for name, own in recorder.boxes.joined.items():
        yield from [f"Its class {name} is the dataset's {own}."] * (own in labelled)
    if added := [name for name in labelled if recorder.boxes.earlier and name not in recorder.boxes.earlier]:
        yield f"New classes in the dataset: {', '.join(added)}."
    covered = {frozenset(one.labelled_classes) for one in writer.manifest.sources.values() if one.labelled_classes}
    if any(len(classes) < len(writer.manifest.classes) for classes in covered):
        yield "Not every source labels every class. For another trainer, use `opvm export` and not data.yaml."
