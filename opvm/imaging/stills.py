"""Reading a visible or a thermal photo."""

import io
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from opvm import limits
from opvm.arrays import Pixels
from opvm.imaging.decoding import decode, decode_jpeg_start, upright
from opvm.imaging.headers import Header, Tag, naming_faults, parse_header
from opvm.imaging.radiometric import embedded_values, shows_same_view
from opvm.imaging.thermal import Thermal, colour_to_8_bit, thermal_from_array

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp"})

_BLACK_HOT = re.compile(r"black[ _-]?hot", re.IGNORECASE)
_GDAL_NO_DATA = 42113
_NEARLY_WHOLE = 0.95


def read_visible(path: Path | str, *, grey: bool = False, shrink: int = 1) -> Pixels:
    """Upright uint8 RGB, or grey. The array may be read-only.

    With `shrink`, pixel x covers the upright pixels from shrink * x up to shrink * (x + 1).
    Rows and columns that fill no whole block are dropped.
    """
    if shrink not in (1, 2, 4, 8):
        raise ValueError(f"shrink must be 1, 2, 4 or 8, not {shrink}")
    path = Path(path)
    with naming_faults(path):
        data = _bytes_of(path)
        pixels, shrunk = decode(data, parse_header(io.BytesIO(data)), grey=grey, shrink=shrink)
    if pixels.dtype != np.uint8:
        pixels = colour_to_8_bit(pixels)
    if grey and pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if (step := shrink // shrunk) > 1:
        height, width = (max(side // step, 1) for side in pixels.shape[:2])
        pixels = cv2.resize(pixels[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)
    if not grey and pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(pixels)


def read_thermal(path: Path | str) -> Thermal:
    """The sensor's values where the file has them, and otherwise its picture with hot bright."""
    path = Path(path)
    with naming_faults(path):
        data = _bytes_of(path)
        header = parse_header(io.BytesIO(data))
        values = embedded_values(header)
        try:
            pixels, _ = decode(data, header)
        except OSError:
            if values is None:
                raise
            # The XT S leaves out the last blocks of its picture, while its values are whole.
            pixels, share = decode_jpeg_start(data, header)
            if share < _NEARLY_WHOLE or not (measured := _measured(values, pixels, header)):
                raise
            return measured
    if values is not None and (measured := _measured(values, pixels, header)):
        return measured
    thermal = thermal_from_array(_without_no_data(pixels, header))
    if thermal.encoding == "grey" and _BLACK_HOT.search(str(header.tags.get(Tag.ImageDescription))):
        return replace(thermal, values=255 - thermal.values, encoding="black-hot")
    return thermal


def _bytes_of(path: Path) -> bytes:
    limits.PICTURE_BYTES.check(path.stat().st_size, path)
    return path.read_bytes()


def _measured(values: Pixels, picture: Pixels, header: Header) -> Thermal | None:
    values = upright(values, header.orientation)
    luma = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    # Luma settles it for most palettes, and saves working out which one this is.
    if shows_same_view(values, luma) or shows_same_view(values, thermal_from_array(picture).values):
        return Thermal(values, "radiometric", header.size_wh)
    return None


def _without_no_data(pixels: Pixels, header: Header) -> Pixels:
    marker = re.fullmatch(r"-?\d{1,9}(\.\d+)?", str(header.tags.get(_GDAL_NO_DATA)))
    if marker is None or pixels.dtype.kind != "f":
        return pixels
    return np.where(pixels == float(marker[0]), np.nan, pixels)
