"""Scene masks in a dataset's `masks` table, so that a pair can be made again from its originals."""

import cv2
import numpy as np
import pandas as pd

from opvm.dataset.stamps import key_of
from opvm.dataset.writing import Writer
from opvm.imaging.scene_mask import Masks, SceneMask

_COLUMNS = ("rgb_mask", "ir_mask")
_BOUNDS = ("left", "top", "right", "bottom")


def store_masks(writer: Writer, masks: Masks | None) -> dict[str, str]:
    """Gives the columns by which a pair refers to them. Footage that is all scene needs none."""
    if masks is None or (masks.rgb.is_whole and masks.ir.is_whole):
        return {}
    columns = {}
    for column, mask in zip(_COLUMNS, masks, strict=True):
        graphics = None if mask.graphics is None else cv2.imencode(".png", mask.graphics)[1].tobytes()
        row = {"width": mask.size_wh[0], "height": mask.size_wh[1], "graphics": graphics, "ink": mask.ink}
        row |= dict(zip(_BOUNDS, mask.bounds, strict=True))
        columns[column] = key = key_of(row)
        if not writer.table("masks")["key"].eq(key).any():
            writer.add_rows("masks", [row | {"key": key}])
    return columns


def read_masks(table: pd.DataFrame, rgb_key: str | None, ir_key: str | None) -> Masks | None:
    masks = []
    for key in (rgb_key, ir_key):
        for row in table[table["key"] == key].to_dict("records"):
            graphics = None
            if isinstance(row["graphics"], bytes):
                graphics = cv2.imdecode(np.frombuffer(row["graphics"], np.uint8), cv2.IMREAD_GRAYSCALE)
            left, top, right, bottom = (row[side] for side in _BOUNDS)
            masks.append(SceneMask((row["width"], row["height"]), (left, top, right, bottom), graphics, row["ink"]))
    return Masks(*masks) if masks else None
