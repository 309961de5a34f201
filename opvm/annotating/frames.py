"""Which picture labels were drawn on, and carrying their boxes from there into the pair."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opvm.annotating.batches import Batch, Frame, Sheet, View
from opvm.annotating.pair_names import IMAGE_SUFFIXES
from opvm.arrays import Floats, Size
from opvm.dataset.geometry import framing_of
from opvm.dataset.manifest import Manifest
from opvm.errors import BadFileError
from opvm.imaging.headers import Header, naming_faults, parse_header
from opvm.labels.boxes import Box, box_from_edges, clip_boxes, in_crop, upright
from opvm.registration.framing import Framing
from opvm.registration.transform import Transform, to_complex, to_xy

Pair = Mapping[Any, Any]

_SIZE_COLUMNS: dict[Frame, str] = {"pair": "", "raw-visible": "rgb_", "raw-thermal": "ir_file_"}
_VIEWS: dict[Frame, View] = {"raw-visible": "visible", "raw-thermal": "thermal"}
_ROUND_A_BOX = np.array([(x, y) for x in (-0.5, 0, 0.5) for y in (-0.5, 0, 0.5)])  # a lens bends its sides


class Carrier:
    """Leaves every sheet with boxes that are fractions of its pair and lie inside it."""

    def __init__(self, pairs: pd.DataFrame, manifest: Manifest, drawn_on: Frame | None) -> None:
        self._pairs, self._manifest, self._drawn_on = pairs, manifest, drawn_on
        self._registered = set(pairs["id"][pairs["crop"].notna()].tolist())
        self.clipped = self.outside = 0

    @cached_property
    def _rows(self) -> dict[str, Pair]:
        return {row["id"]: row for row in self._pairs.to_dict("records")}

    def carry(self, batch: Batch) -> Counter[Frame]:
        """Gives the number of sheets that were drawn on each frame."""
        frames: Counter[Frame] = Counter()
        beside = _Pictures(batch.path)
        for sheet in batch.sheets.values():
            frame = sheet.frame or "pair"
            if sheet.size_wh or sheet.in_pixels or (sheet.pair_id in self._registered and sheet.frame != "pair"):
                frame = self._move(sheet, self._rows[sheet.pair_id], beside)
            elif sheet.frame != "pair":
                frame = self._drawn_on or frame
            sheet.view = _VIEWS.get(frame)
            sheet.boxes, clipped, outside = clip_boxes(sheet.boxes)
            self.clipped, self.outside = self.clipped + clipped, self.outside + outside
            frames[frame] += 1
        return frames

    def _move(self, sheet: Sheet, pair: Pair, beside: "_Pictures") -> Frame:
        sizes = _frame_sizes(pair)
        framing = framing_of(pair, self._manifest)
        picture = beside.header(sheet.file) if framing else None
        seen = picture.size_wh if picture else sheet.size_wh
        told = sheet.frame if sheet.frame == "pair" else self._drawn_on or sheet.frame
        fitting = [frame for frame, size in sizes.items() if seen == size]
        fitting = fitting or [frame for frame, size in sizes.items() if seen == size[::-1]]
        frame = told if told in fitting or not fitting else fitting[0] if len(fitting) == 1 or not framing else None
        if frame is None and framing and sheet.boxes:
            raise BadFileError(
                sheet.file,
                "nothing tells which picture these labels were drawn on",
                "Say so with --drawn-on pair, raw-visible or raw-thermal",
            )
        frame = frame or "pair"
        size = picture.size_wh if picture else sizes.get(frame, sizes["pair"])
        stated = sheet.size_wh or size
        orientation = self._orientation(sheet, pair, frame, picture) if stated == size[::-1] != size else 1
        if sheet.in_pixels:  # the real size counts, as VOC's own is often wrong
            width, height = stated if orientation > 4 else size
            sheet.boxes = [in_crop(box, (1, 1), (0, 0, width, height)) for box in sheet.boxes]
        elif orientation <= 4 and abs(stated[0] * size[1] / (stated[1] * size[0]) - 1) > 0.02:
            cause = f"{sheet.pair_id} is {stated[0]}x{stated[1]} there, and {size[0]}x{size[1]} here"
            raise BadFileError(sheet.file, cause, "Label the dataset's own images, or their originals")
        if orientation > 4:
            sheet.boxes = [upright(box, orientation) for box in sheet.boxes]
        if framing and frame != "pair":
            carried = into_pair(sheet.boxes, framing, frame, pair["rgb_correction"])
            self.outside += len(sheet.boxes) - len(carried)
            sheet.boxes = carried
        return frame

    def _orientation(self, sheet: Sheet, pair: Pair, frame: Frame, picture: Header | None) -> int:
        """Of the original, for labels whose tool showed it on its side."""
        source = self._manifest.sources.get(pair["source"])
        original = Path(
            source.location if source else "", str(pair["ir_file" if frame == "raw-thermal" else "rgb_file"])
        )
        if picture is None and not original.is_file():
            cause = "its width and height are swapped, so it was drawn without the picture's EXIF rotation"
            raise BadFileError(sheet.file, cause, f"Bring back {original}, which tells the way to turn it")
        return (picture or _header(original)).orientation


class _Pictures:
    """The images that came back with the labels: in their folder, or in `images` beside it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _by_stem(self) -> dict[str, Path]:
        parts = ["images" if part.lower() == "labels" else part for part in self._folder.absolute().parts[-2:]]
        folders = filter(Path.is_dir, (self._folder.absolute().parent.parent.joinpath(*parts), self._folder))
        files = (path for folder in folders for path in folder.iterdir())
        return {path.stem: path for path in files if path.suffix[1:].lower() in IMAGE_SUFFIXES}

    def header(self, label_file: Path) -> Header | None:
        path = self._by_stem.get(label_file.stem)
        return _header(path) if path else None


def _header(path: Path) -> Header:
    with naming_faults(path), path.open("rb") as stream:
        return parse_header(stream)


def _frame_sizes(pair: Pair) -> dict[Frame, Size]:
    sides = {frame: (pair[f"{prefix}width"], pair[f"{prefix}height"]) for frame, prefix in _SIZE_COLUMNS.items()}
    return {frame: (int(width), int(height)) for frame, (width, height) in sides.items() if pd.notna(width)}


def into_pair(boxes: Sequence[Box], framing: Framing, frame: Frame, rgb_correction: Floats | None = None) -> list[Box]:
    """Boxes so far out that the lens model ends there are left out."""
    if not boxes:
        return []

    def moved(fractions: Floats) -> Floats:
        # Fractions of the thermal file are fractions of the sensor too, however much the camera enlarged it.
        if frame == "raw-thermal":
            points = framing.ir_to_output(fractions.reshape(-1, 2) * framing.transform.ir_size_wh - 0.5)
        else:
            points = framing.rgb_to_output(fractions.reshape(-1, 2) * framing.transform.rgb_size_wh - 0.5)
            if rgb_correction is not None:  # the visible image was mended after it was written
                mending = Transform(rgb_correction, framing.size_wh, framing.size_wh)
                points = to_xy(mending.backward(to_complex(points)))
        return np.reshape((points + 0.5) / framing.size_wh, fractions.shape)

    values = np.array([box[1:5] for box in boxes])
    outlines = moved(values[:, None, :2] + values[:, None, 2:] * _ROUND_A_BOX)
    edges = np.hstack([outlines.min(1), outlines.max(1)])
    return [
        box_from_edges(box.label, its.tolist())._replace(
            corners=box.corners and (*moved(np.array(box.corners)).tolist(),)
        )
        for box, its in zip(boxes, edges, strict=True)
        if np.isfinite(its).all() and (its[2:] > its[:2]).all()
    ]
