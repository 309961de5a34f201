"""DroneVehicle: oriented vehicles seen from a drone, inside a white border, with each spectrum labelled on its own."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from opvm.adapters.label_finding import LabelFinder
from opvm.adapters.offers import Choices, Labelling, Offer, Published, Side
from opvm.adapters.public import numbered, own_classes, pair_frames, refuse_unlisted, require_pairs
from opvm.adapters.split_lists import apply_lists
from opvm.adapters.tree import read_tree
from opvm.arrays import Floats, Indices, Size
from opvm.errors import BadFileError
from opvm.labels.boxes import ImageLabels, in_crop

OPTIONS = ()

_KEY = numbered(r"\d{5}")
_BORDERED, _PICTURE = (840, 712), (100, 100, 740, 612)
_CROPPED = (640, 512)
_SAME_VEHICLE = 0.2  # the least overlap; the two images are often several pixels apart
_CLASSES = {"car": [], "freight_car": ["feright car", "feright"], "truck": ["truvk"], "bus": [], "van": []}
_PAIRS = {"train": 17_990, "val": 1_469, "test": 8_980}
_BOXES = {"ir": 500_517, "rgb": 452_570, "both": None}
_TERMS = "None are stated. See github.com/VisDrone/DroneVehicle, and cite its paper."
_NOTES = {
    "ir": "The labels are the infrared ones.",
    "rgb": "The labels are the visible ones, which lack vehicles that are too dark to see.",
    "both": "The labels are the infrared ones, and the visible ones that match none of them.",
}


def offer(source: Path, choices: Choices) -> Offer:
    frames = pair_frames(read_tree(source), _KEY, restarting=True)
    pairs = require_pairs(frames, "DroneVehicle", "train/trainimg/00001.jpg and train/trainimgr/00001.jpg").pairs
    orders = "freight_car comes second, third or last"
    finder = LabelFinder(frames.tree, choices, _KEY, lambda folder: refuse_unlisted(folder, orders))
    infrared, visible = finder.find(pairs, "ir"), finder.find(pairs, "rgb")
    side = choices.labelled_on or ("rgb" if {one.drawn_on for one in infrared if one} == {"rgb"} else "ir")
    include_border = _include_border([one for one in infrared if one])
    for pair, ir, rgb in zip(pairs, infrared, visible, strict=True):
        pair.labelling = _chosen(side, ir, rgb)
        if pair.labelling and include_border:
            pair.labelling = pair.labelling._replace(read=partial(_read_with_border, pair.labelling))
    if choices.splits:
        apply_lists(pairs, frames.tree, choices.splits, _KEY)
    return Offer(
        "dronevehicle",
        frames.tree.root,
        pairs,
        [*frames.left_out, *finder.unused()],
        own_classes(_CLASSES, listed=finder.classes),
        names_restart=True,
        crops={_BORDERED: _PICTURE},
        stray_boxes=finder.stray_boxes(),
        terms=_TERMS,
        published={split: Published(count, None) for split, count in _PAIRS.items()}
        | {"all": Published(sum(_PAIRS.values()), _BOXES[side])},
        settled={"labelled_on": side},
        notes=[_NOTES[side]],
    )


def _chosen(side: Side, ir: Labelling | None, rgb: Labelling | None) -> Labelling | None:
    """One spectrum's labels never stand in for the other's missing file."""
    ir, rgb = (ir if ir and ir.drawn_on != "rgb" else None), (rgb if rgb and rgb.drawn_on != "ir" else None)
    if side == "both" and ir and rgb and ir.drawn_on != rgb.drawn_on:
        return Labelling(partial(_read_union, ir, rgb))
    return rgb if side == "rgb" else ir if side == "ir" else ir or rgb


def _read_union(infrared: Labelling, visible: Labelling, size_wh: Size) -> ImageLabels:
    """A vehicle that both have is taken from the infrared labels, whatever class the visible ones give it."""
    from opvm.labels.matching import best_pairs, overlaps

    ir, rgb = infrared.read(size_wh), visible.read(size_wh)
    edges = [np.reshape([box.edges() for box in labels.boxes], (-1, 4)) for labels in (rgb, ir)]

    def gain_of(rows: Indices, columns: Indices) -> Floats:
        overlap = overlaps(edges[0][rows], edges[1][columns])
        return np.where(overlap >= _SAME_VEHICLE, overlap, 0)

    matched = set(best_pairs(edges[0], edges[1], gain_of)[0].tolist())
    others = [box for place, box in enumerate(rgb.boxes) if place not in matched]
    return ImageLabels(ir.image, ir.boxes + others, ir.size_wh, ir.bad_rows + rgb.bad_rows)


def _include_border(labellings: Sequence[Labelling]) -> bool:
    """Whether the coordinates still count the border, as in a copy that cropped only the images."""
    beyond = total = 0
    for labelling in labellings[:: max(len(labellings) // 100, 1)]:
        with suppress(BadFileError):
            labels = labelling.read(_CROPPED)
            beyond += sum(max(box.cx, box.cy) > 1 for box in labels.boxes if labels.size_wh == _BORDERED)
            total += len(labels.boxes)
    return beyond > 0.1 * total


def _read_with_border(labelling: Labelling, size_wh: Size) -> ImageLabels:
    labels = labelling.read(_BORDERED if size_wh == _CROPPED else size_wh)
    if size_wh != _CROPPED:
        return labels
    return ImageLabels(labels.image, [in_crop(box, _BORDERED, _PICTURE) for box in labels.boxes], None, labels.bad_rows)
