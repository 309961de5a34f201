"""FLIR's road scenes: the aligned subset here, and the two ADAS releases in `flir_adas`."""

from pathlib import Path

from opvm.adapters import flir_adas
from opvm.adapters.label_finding import LabelFinder
from opvm.adapters.offers import Choices, Offer, Published
from opvm.adapters.public import Frames, named_in, no_pairs, numbered, own_classes, pair_frames
from opvm.adapters.split_lists import apply_lists, find_lists, split_by_lists
from opvm.adapters.tree import read_tree

OPTIONS = ()

_KEY = numbered(r"FLIR_\d{5}")
_CLASSES = {"person": [], "car": [], "bicycle": ["bike"], "dog": []}
_LAST_OF_TRAIN = 8_862
_PUBLISHED = {"train": Published(4_129, 32_161), "val": Published(1_013, 8_591), "all": Published(5_142, 40_752)}
_LAYOUT = "JPEGImages/FLIR_00002_RGB.jpg and FLIR_00002_PreviewData.jpeg, or as an ADAS release with RGB frames"


def offer(source: Path, choices: Choices) -> Offer:
    tree = read_tree(source)
    first_release = flir_adas.first_release_folders(tree)
    frames = pair_frames(
        tree, _KEY, skip=lambda folder: named_in(folder, "annotated", "annotatedimages") or folder in first_release
    )
    if frames.pairs:
        return _aligned(frames, choices)
    found = flir_adas.offer_v1(tree, choices) if first_release else flir_adas.offer_v2(tree, choices)
    if found is None:
        raise no_pairs(frames, "FLIR", _LAYOUT)
    return found


def _aligned(frames: Frames, choices: Choices) -> Offer:
    """Re-packagings call the validation set `test`, or split it anew, so the frames' numbers decide."""
    pairs = frames.pairs
    for pair in pairs:
        pair.split = "train" if int(pair.name[-5:]) <= _LAST_OF_TRAIN else "val"
    if choices.splits:
        apply_lists(pairs, frames.tree, choices.splits, _KEY)
    else:
        lists = find_lists(frames.tree).items()
        split_by_lists(pairs, {path: split for path, split in lists if path.name.lower().startswith("align_")}, _KEY)
    finder = LabelFinder(frames.tree, choices, _KEY, lambda _: list(_CLASSES))
    finder.attach(pairs, "ir")
    left_out, classes = [*frames.left_out, *finder.unused()], own_classes(_CLASSES, drop=["dog"], listed=finder.classes)
    return Offer(
        "flir",
        frames.tree.root,
        pairs,
        left_out,
        classes,
        stray_boxes=finder.stray_boxes(),
        terms=flir_adas.TERMS,
        published=_PUBLISHED,
    )
