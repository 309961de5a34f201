"""A user's own folder of pairs that are aligned already."""

from functools import cache
from pathlib import Path

from opvm.adapters.label_finding import NUMBERED, LabelFinder
from opvm.adapters.offers import Choices, Offer, OfferedPair
from opvm.adapters.split_lists import apply_lists
from opvm.adapters.tree import read_tree, split_named
from opvm.dataset.manifest import is_dataset
from opvm.errors import BadFileError, OpvmError
from opvm.flights.names import parse_name
from opvm.flights.pairing import find_pairs, pair_paths
from opvm.labels.class_maps import ClassMap

OPTIONS = ("rgb", "ir")


def offer(source: Path, choices: Choices) -> Offer:
    if is_dataset(source):
        raise BadFileError(source, "it is an opvm dataset", "Use it as it is, or import one of its exports")
    if bool(choices.rgb) != bool(choices.ir):
        raise OpvmError("--rgb and --ir go together. Give both, or neither.")
    # Two named folders may have a whole disk around them.
    tree = read_tree(source, deep=not choices.rgb or (choices.with_labels and not choices.labels))
    found = pair_paths(choices.rgb, choices.ir) if choices.rgb and choices.ir else find_pairs(source)
    thermal = [folder.path for folder in tree.folders if len(folder.parts) == 1 and folder.spectrum == "thermal"]
    if not found.photos and not choices.rgb and len(thermal) == 1 and (source / "JPEGImages").is_dir():
        found = pair_paths(source / "JPEGImages", thermal[0])  # Pascal VOC's name for the visible images
    if not found.photos:
        why = f"{len(found.left_out):,} images, but no visible and thermal one that clearly belong together"
        raise BadFileError(
            source,
            f"it has {why if found.left_out else 'no images'}",
            "Name the two folders with --rgb and --ir, and give each pair's files the same name",
        )
    pairs = [OfferedPair(one.name, one.rgb, one.ir, one.folder, _split_of(one.folder)) for one in found.photos]
    apply_lists(pairs, tree, choices.splits, _shared_name)
    finder = LabelFinder(tree, choices, _shared_name, lambda _: NUMBERED)
    finder.attach(pairs)
    classes = ClassMap().with_classes(finder.classes)
    return Offer(
        source.resolve().name,
        source,
        pairs,
        [*found.left_out, *finder.unused()],
        classes,
        stray_boxes=finder.stray_boxes(),
        is_public=False,
    )


@cache
def _split_of(folder: str) -> str | None:
    """Only a name that is nothing but a split: `test_flight` is none."""
    names = (part for part in reversed(folder.split("/")) if part.rstrip("0123456789_").isalpha())
    return next(filter(None, map(split_named, names)), None)


def _shared_name(stem: str) -> str:
    return stem if stem.isdecimal() else f"{(name := parse_name(stem)).key}{name.stamp or ''}{name.tail}" or stem
