"""A thermal picture in one form, whatever the camera made of it."""

from dataclasses import dataclass

import cv2
import numpy as np

from opvm.arrays import Pixels, Size
from opvm.errors import OpvmError
from opvm.imaging.palettes import find_palette

_NO_DATA_BELOW = -9998.0  # -9999, -32767 and the lowest float all mark a gap
_NO_DATA_ABOVE = 1e30


@dataclass(frozen=True, eq=False)
class Thermal:
    """`values` is 2-D, upright and finite, and hot is high: uint8 if rendered, wider if measured.

    `encoding` is "grey", "black-hot", "palette", "colour" (the luma of a picture that follows no palette),
    "16-bit", "float" or "radiometric". `file_size_wh` is the upright size of the file's own picture,
    which can be larger than the sensor's; it defaults to the size of `values`.
    """

    values: Pixels
    encoding: str
    file_size_wh: Size = (0, 0)

    def __post_init__(self) -> None:
        if self.file_size_wh == (0, 0):
            object.__setattr__(self, "file_size_wh", (self.values.shape[1], self.values.shape[0]))


def thermal_from_array(array: Pixels) -> Thermal:
    """Take one channel of any depth, or RGB that is grey or in a colour palette."""
    array = np.asarray(array)
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4) or array.size == 0 or array.dtype.kind not in "uif":
        raise OpvmError(
            f"An array of shape {array.shape} and type {array.dtype} is no thermal picture. "
            "Pass numbers shaped (height, width), or (height, width, 3) in RGB order."
        )
    if channels == 1:
        return _from_one_channel(array.reshape(array.shape[:2]))
    rgb = np.ascontiguousarray(array[..., :3])
    if rgb.dtype != np.uint8:
        if np.array_equal(rgb[..., 0], rgb[..., 2], equal_nan=True):
            return _from_one_channel(rgb[..., 1])
        rgb = colour_to_8_bit(rgb)
    palette = find_palette(rgb)
    return Thermal(palette.to_grey(rgb), palette.name if palette.name in ("grey", "colour") else "palette")


def colour_to_8_bit(pixels: Pixels) -> Pixels:
    """Scale by the smallest usual full range that holds the values, so 12 bits in 16 do not come out black."""
    finite = np.where((pixels > 0) & (pixels < np.float32(_NO_DATA_ABOVE)), pixels, 0).astype(np.float32)
    ranges = (1, 255, 4095, 65535) if pixels.dtype != np.uint16 else (4095, 65535)
    peak = float(finite.max())
    return cv2.convertScaleAbs(finite, alpha=255 / next((top for top in ranges if peak <= top), peak))


def _from_one_channel(values: Pixels) -> Thermal:
    if values.dtype == np.uint8:
        return Thermal(np.ascontiguousarray(values), "grey")
    if values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 0xFFFF:
        return Thermal(np.ascontiguousarray(values, np.uint16), "16-bit")
    if not (values.min() > np.float32(_NO_DATA_BELOW) and values.max() < np.float32(_NO_DATA_ABOVE)):
        # The median neither counts as a hot target nor widens the picture's levels.
        known = (values > np.float32(_NO_DATA_BELOW)) & (values < np.float32(_NO_DATA_ABOVE))
        values = np.where(known, values, np.median(values[known]) if known.any() else 0)
    return Thermal(np.ascontiguousarray(values, np.float32), "float")
