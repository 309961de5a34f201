"""A model's boxes on their way to annotators: their files, and the record by which they are known again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from opvm.annotating.batches import file_digest
from opvm.arrays import Size
from opvm.dataset.disk import write_whole
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.labels.boxes import Box, box_from_edges
from opvm.labels.class_lists import read_class_list
from opvm.labels.yolo import format_yolo

# LabelImg holds whole pixels. Whether it rounds or truncates, an edge this far past one stays where it is.
PAST_A_PIXEL = 0.1

_NOTICE = """\
# Model-labelled suggestions

A model drew the boxes in this folder. Nobody has checked them, and a picture without a file is one in which it found
nothing.

In this folder, run `labelImg . classes.txt .` Add what is missing, and move, rename or delete what is wrong.

A file that you do not change counts for nothing. If a picture's boxes are right as they are, say so: click one, press
an arrow key once, and save. If a picture without boxes has nothing in it, draw a box, delete it, and save.
"""


@dataclass(frozen=True)
class Suggester:
    model: str
    classes: list[str]  # that its boxes have
    boxes_of: Callable[[Sequence[str]], Mapping[str, Sequence[Box]]]  # for these pairs


def write_suggestions(writer: Writer, suggester: Suggester, due: Mapping[Path, Sequence[str]]) -> None:
    """`due` has each folder's pairs that have no label file there. An empty file would vote, so none is written."""
    ids = list(dict.fromkeys(pair_id for its in due.values() for pair_id in its))
    found, sizes = suggester.boxes_of(ids), pair_sizes(writer, ids)
    boxes = {pair_id: _on_pixels(found[pair_id], sizes[pair_id]) for pair_id in ids}
    rows: dict[tuple[str, str], list[Box]] = {}
    files = {}
    for folder, its in due.items():
        numbers = {name: number for number, name in enumerate(read_class_list(folder / "classes.txt"))}
        if not (notice := folder / "README.md").exists():
            write_whole(notice, _NOTICE.encode())
        for pair_id in filter(boxes.get, its):
            files[folder / f"{pair_id}.txt"] = text = format_yolo(boxes[pair_id], numbers).encode()
            rows[pair_id, file_digest(text)] = boxes[pair_id]
    table = writer.table("suggestions")
    known = set(zip(table["id"].tolist(), table["file_digest"].tolist(), strict=True))
    new = [(*key, suggester.model, *box) for key, its in rows.items() if key not in known for box in its]
    writer.add_rows(
        "suggestions", pd.DataFrame(new, columns=["id", "file_digest", "model", *Box._fields], dtype=object)
    )
    for path, text in files.items():
        if not (path.exists() or path.with_suffix(".xml").exists()):  # someone may have been at work meanwhile
            write_whole(path, text)


def pair_sizes(writer: Writer, ids: Iterable[str]) -> dict[str, Size]:
    pairs = writer.pairs[among(writer.pairs["id"], set(ids))]
    return dict(zip(pairs["id"], zip(pairs["width"].tolist(), pairs["height"].tolist(), strict=True), strict=True))


def _on_pixels(boxes: Sequence[Box], size_wh: Size) -> list[Box]:
    """So that LabelImg saves a box that nobody touched unmoved. It also keeps boxes off the first row and column."""
    edges = np.rint([box.edges(size_wh) for box in boxes]).reshape(-1, 4)
    edges[:, :2] = edges[:, :2].clip(1, np.subtract(size_wh, 2))
    edges[:, 2:] = edges[:, 2:].clip(edges[:, :2] + 1, np.subtract(size_wh, 1))
    rows = zip(boxes, (edges + PAST_A_PIXEL).tolist(), strict=True)
    return list(dict.fromkeys(box_from_edges(box.label, its, size_wh) for box, its in rows))
