"""YOLO label files: a row a box, `class cx cy w h`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opvm.errors import BadFileError
from opvm.labels.boxes import Box


def parse_yolo(text: str, classes: Sequence[str], path: Path) -> list[Box]:
    boxes = []
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.split():
            try:
                boxes.append(Box(classes[int(fields[0])], *map(float, fields[1:])))
            except (ValueError, IndexError, TypeError) as error:
                raise BadFileError(path, f"line {number} is no YOLO row", "Correct it") from error
    return boxes


def format_yolo(boxes: Iterable[Box], class_ids: Mapping[str, int]) -> str:
    return "".join(f"{class_ids[box.label]} {box.cx:.6f} {box.cy:.6f} {box.w:.6f} {box.h:.6f}\n" for box in boxes)
