"""An offered pair's two files, as they go into a dataset: untouched where they can be, else converted once."""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from opvm import limits
from opvm.adapters.offers import Crops
from opvm.arrays import Pixels, Size
from opvm.dataset.sources import Seen
from opvm.flights.content import digest_of, file_digest
from opvm.imaging.encoding import jpeg, lossless
from opvm.imaging.headers import naming_faults, parse_header
from opvm.imaging.metadata import read_info
from opvm.imaging.radiometric import has_measurements
from opvm.imaging.resizing import resized
from opvm.imaging.stills import read_thermal, read_visible
from opvm.imaging.vetting import JPEG_START, PNG_START, vet

_DIGESTED_WHOLE = 32 << 20
_FLIGHT_COLUMNS = ("taken_at", "lat", "lon", "height_m", "gimbal_yaw", "gimbal_pitch", "gimbal_roll")
_GREY_SPREAD = 2  # between the channels of a grey picture that is stored in colour
_PLAIN_MODES = ("L", "RGB", "RGBA", "P")


@dataclass(slots=True)
class Original:
    path: Path
    data: bytes
    seen: Seen
    stat: os.stat_result


@dataclass(slots=True)
class Picture:
    """What is known of a file that is whole."""

    original: Original
    size_wh: Size  # upright
    orientation: int = 1
    is_plain: bool = True  # 8 bits, with no measurements
    is_grey: bool = False  # stored as one channel
    columns: dict[str, Any] = field(default_factory=dict)  # what its EXIF adds to the pair's row


@dataclass(slots=True)
class Converted:
    data: bytes | memoryview
    suffix: str


def read_original(path: Path) -> Original:
    with naming_faults(path), io.FileIO(path) as stream:
        stat = os.fstat(stream.fileno())
        limits.PICTURE_BYTES.check(stat.st_size, path)
        data = stream.readall()
    return Original(path, data, Seen(digest_as_file(path, data), stat.st_size, stat.st_mtime_ns), stat)


def digest_as_file(path: Path, data: bytes | memoryview) -> str:
    """`file_digest`, for a file whose content is at hand."""
    return digest_of(bytes(data)) if len(data) <= _DIGESTED_WHOLE else file_digest(path)


def examine(original: Original, *, is_thermal: bool) -> Picture:
    """Raises BadFileError for a file that is damaged. Only one that looks unusual is decoded."""
    vetted = vet(original.data)
    if vetted and not vetted.has_metadata:
        return Picture(original, vetted.stored_size_wh, is_grey=vetted.channels == 1)
    with naming_faults(original.path):
        header = parse_header(io.BytesIO(original.data))
    is_deep = original.data.startswith(PNG_START) and original.data[24] == 16
    is_deep |= int(np.max(header.tags.get(258, 8))) > 8  # a TIFF's bits per sample
    mode = header.image.mode if header.image else ""
    is_plain = mode in _PLAIN_MODES and not is_deep and not (is_thermal and has_measurements(header))
    if not vetted and is_plain:
        read_visible(original.path, grey=True, shrink=8)
    info = read_info(original.path)
    columns = {column: getattr(info, column) for column in _FLIGHT_COLUMNS}
    return Picture(original, header.size_wh, header.orientation, is_plain, info.is_grey and mode != "P", columns)


def cropped_size(picture: Picture, crops: Crops) -> Size:
    left, top, right, bottom = crops.get(picture.size_wh, (0, 0, *picture.size_wh))
    return right - left, bottom - top


def have_one_shape(first: Size, second: Size) -> bool:
    """To within the rounding of the smaller one's sides."""
    (small_width, small_height), (width, height) = sorted([first, second])
    return abs(small_width * height - small_height * width) <= max(width, height)


def convert_visible(picture: Picture, crops: Crops) -> Converted | None:
    """None if the file can stay as it is."""
    if picture.is_plain and picture.orientation == 1 and picture.size_wh not in crops:
        return None
    return _encoded(_cropped(read_visible(picture.original.path), crops), picture)


def convert_thermal(picture: Picture, size_wh: Size, crops: Crops, *, is_known_grey: bool) -> Converted | Pixels | None:
    """None if the file can stay as it is. Measured values come back as they are, to be stretched together."""
    path = picture.original.path
    fits = picture.is_plain and picture.orientation == 1 and picture.size_wh == size_wh
    if picture.is_plain and (is_known_grey or (not picture.columns and (picture.is_grey or _looks_grey(picture)))):
        return None if fits else _encoded(resized(_cropped(read_visible(path, grey=True), crops), size_wh), picture)
    thermal = read_thermal(path)
    if thermal.values.dtype != np.uint8:
        return thermal.values
    if fits and thermal.encoding == "grey":
        return None
    return _encoded(resized(_cropped(thermal.values, crops), size_wh), picture)


def _looks_grey(picture: Picture) -> bool:
    """A JPEG decodes at an eighth of its size in a fraction of the time, and a palette still shows there."""
    if not picture.original.data.startswith(JPEG_START):
        return False
    small = read_visible(picture.original.path, shrink=8)
    return int(cv2.absdiff(small[..., :2], small[..., 1:]).max()) <= _GREY_SPREAD


def _cropped(pixels: Pixels, crops: Crops) -> Pixels:
    height, width = pixels.shape[:2]
    left, top, right, bottom = crops.get((width, height), (0, 0, width, height))
    return pixels[top:bottom, left:right]


def _encoded(pixels: Pixels, picture: Picture) -> Converted:
    """What came without loss stays so."""
    if picture.original.data.startswith(JPEG_START):
        return Converted(jpeg(pixels), ".jpg")
    return Converted(*lossless(pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)))
