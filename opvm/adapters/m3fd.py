"""M3FD's detection set: road scenes in nine image sizes, with no official split."""

from collections import Counter
from functools import cache, partial
from pathlib import Path

from opvm.adapters.label_finding import NUMBERED, LabelFinder
from opvm.adapters.offers import Choices, Offer, Published
from opvm.adapters.public import named_in, numbered, own_classes, pair_frames, refuse_unlisted, require_pairs
from opvm.adapters.split_lists import apply_lists
from opvm.adapters.tree import Tree, read_tree
from opvm.labels.yolo import read_yolo

OPTIONS = ()

_KEY = numbered(r"\d{5}")
_CLASSES = {"People": ["person"], "Car": [], "Bus": [], "Motorcycle": ["motor"], "Lamp": [], "Truck": []}
_MOTORCYCLES, _LAMPS = 521, 2_405
_TERMS = "The data states none. Its repository, github.com/JinyuanLiu-CV/TarDAL, is under GPL-3.0."


def offer(source: Path, choices: Choices) -> Offer:
    # The fusion set's numbers name other frames.
    frames = pair_frames(read_tree(source), _KEY, skip=lambda folder: named_in(folder, "fusion", "mask", "iqa"))
    pairs = require_pairs(frames, "M3FD's detection set", "Vis/00000.png and Ir/00000.png").pairs
    apply_lists(pairs, frames.tree, choices.splits, _KEY)
    order = cache(
        partial(_class_order, read_tree(choices.labels) if choices.labels and choices.labels.is_dir() else frames.tree)
    )
    finder = LabelFinder(frames.tree, choices, _KEY, lambda _: order())
    finder.attach(pairs)
    left_out, classes = [*frames.left_out, *finder.unused()], own_classes(_CLASSES, listed=finder.classes)
    published = {"all": Published(4_200, 34_407)}
    return Offer(
        "m3fd",
        frames.tree.root,
        pairs,
        left_out,
        classes,
        stray_boxes=finder.stray_boxes(),
        terms=_TERMS,
        published=published,
    )


def _class_order(tree: Tree) -> list[str]:
    """Copies disagree on ids 3 and 4. In a whole copy their counts tell which is which."""
    files = {name: entry.path for entry in tree.files((".txt",)) if (name := _KEY(entry.stem))}
    counts = Counter(box.label for path in files.values() for box in read_yolo(path, NUMBERED).boxes)
    order = list(_CLASSES)
    if (counts["3"], counts["4"]) == (_LAMPS, _MOTORCYCLES):
        order[3], order[4] = order[4], order[3]
    elif (counts["3"], counts["4"]) not in ((_MOTORCYCLES, _LAMPS), (0, 0)):
        orders = "People, Car, Bus, Lamp, Motorcycle, Truck in TarDAL's loader, and Motorcycle before Lamp elsewhere"
        refuse_unlisted(tree.root, orders)
    return order
