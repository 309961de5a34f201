"""What the YOLO trainers share: rows that none of them rejects, and a validation set that is never empty."""

from collections.abc import Mapping

from opvm.adapters.selection import Item, Selection
from opvm.labels.boxes import Box
from opvm.labels.yolo import format_yolo


def label_text(item: Item, class_ids: Mapping[str, int], *, oriented: bool = False) -> str:
    """One value outside 0..1, or for CFT one repeated row, would cost the whole image."""
    boxes = [_corners_inside(box) if oriented else _within_range(box) for box in item.boxes]
    return "".join(dict.fromkeys(format_yolo(boxes, class_ids, oriented=oriented).splitlines(keepends=True)))


def roles(selection: Selection) -> dict[str, str]:
    """The split that the trainer is given as its train, val and test set."""
    present = selection.splits
    val = next(split for split in ("val", "test", "train") if split in present)
    if val != "val":
        selection.notes.append(
            f"There is no val split, so data.yaml validates on {val}. `opvm split --reshuffle` makes one."
        )
    if "train" not in present:
        selection.notes.append("There is no train split, so this export serves only for scoring.")
    return {"train": "train", "val": val} | ({"test": "test"} if "test" in present else {})


def _within_range(box: Box) -> Box:
    return box if max(box.w, box.h) <= 1 else box._replace(w=min(box.w, 1), h=min(box.h, 1))


def _corners_inside(box: Box) -> Box:
    """A corner that is outside slides along one of its sides, which keeps the box's direction."""
    values = box.corner_pixels((1, 1))
    if min(values) > 0 and max(values) <= 1:
        return box
    corners = [complex(x, y) for x, y in zip(values[::2], values[1::2], strict=True)]
    moved = []
    for place, corner in enumerate(corners):
        inside = [one for one in (corners[place - 1], corners[(place + 1) % 4]) if _clamped(one) == one]
        slid = min((_slid(corner, one) for one in inside), key=lambda one: abs(one - corner), default=corner)
        moved += [_clamped(slid).real, _clamped(slid).imag]
    return box._replace(corners=tuple(moved))


def _slid(corner: complex, towards: complex) -> complex:
    excess, side = _clamped(corner) - corner, towards - corner
    share = max(abs(excess.real / side.real) if excess.real else 0, abs(excess.imag / side.imag) if excess.imag else 0)
    return corner + share * side


def _clamped(point: complex) -> complex:
    return complex(min(max(0.0, point.real), 1.0), min(max(0.0, point.imag), 1.0))
