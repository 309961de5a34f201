"""Register pictures given as files or arrays."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeGuard

import cv2
import numpy as np

from opvm.arrays import Pixels, Size
from opvm.errors import BadFileError, OpvmError
from opvm.imaging.graphics import LEAST_VIEWS, working_side
from opvm.imaging.masking import find_masks
from opvm.imaging.metadata import PhotoInfo, read_info
from opvm.imaging.scene_mask import Masks
from opvm.imaging.stills import read_thermal, read_visible
from opvm.imaging.stretch import levels_of, stretch
from opvm.imaging.thermal import Thermal, colour_to_8_bit, thermal_from_array
from opvm.parallel import in_parallel
from opvm.progress import Progress, silent
from opvm.registration.results import Registration
from opvm.registration.rig import Rig
from opvm.registration.surveying import Shot
from opvm.registration.verdicts import register_shots
from opvm.registration.views import Views

Picture = Pixels | str | os.PathLike[str]
MIN_SIDE_PX = 32
_MATCHING_WIDTH = 1800  # keeps the thermal's detail even where it covers a quarter of the visible frame


def register(rgb: Picture, ir: Picture) -> Registration:
    """Register one pair: paths, or arrays (RGB order; thermal of 8 or 16 bits, floats or a colour palette)."""
    return register_rig([(rgb, ir)])[0]


def register_rig(
    pairs: Iterable[tuple[Picture, Picture]],
    *,
    progress: Progress = silent,
    on_unreadable: Callable[[BadFileError], object] | None = None,
    lent_rig: Callable[[Views], Rig | None] = lambda _: None,
) -> list[Registration]:
    """Register (rgb, ir) pairs in shooting order, solving their rig together. A change of zoom starts a new rig.

    A file that cannot be read raises BadFileError. With `on_unreadable`, that hears of it and the pair is rejected.
    `lent_rig` gives what is known of the cameras from elsewhere, for pictures that are dark throughout.
    """
    pairs = list(pairs)
    masks = masks_of_flight(pairs)
    file_sizes: dict[int, Size] = {}

    def load(index: int, rgb: Picture, ir: Picture) -> Views | None:
        try:
            thermal = as_thermal(ir)
            file_sizes[index] = thermal.file_size_wh
            return views_of(rgb, thermal, masks[index])
        except BadFileError as error:
            if on_unreadable is None:
                raise
            on_unreadable(error)
            return None

    shots = [Shot(partial(load, index, *pair), _cameras_of(pair), lent_rig) for index, pair in enumerate(pairs)]
    results = register_shots(shots, progress)
    return [
        replace(result, ir_file_size_wh=file_sizes.get(index), masks=masks[index])
        for index, result in enumerate(results)
    ]


def _cameras_of(pair: tuple[Picture, Picture]) -> Hashable:
    """What, in the photos' headers, tells one rig from another."""
    with suppress(BadFileError):  # loading it names the fault
        infos = [read_info(Path(picture)) for picture in pair if _is_path(picture)]
        return tuple((info.model, info.serial, zoom_of(info)) for info in infos)
    return None


def zoom_of(info: PhotoInfo) -> str:
    focal = info.focal_35mm if np.isnan(info.focal_mm) else info.focal_mm
    return describe_zoom(focal, info.zoom or 1)


def describe_zoom(focal_mm: float, zoom: float) -> str:
    parts = [f"{focal_mm:.1f}mm"] * bool(focal_mm > 0) + [f"x{zoom:.2f}"] * bool(abs(zoom - 1) > 0.005)
    return "".join(parts)


def as_thermal(ir: Picture) -> Thermal:
    return read_thermal(Path(ir)) if isinstance(ir, str | os.PathLike) else thermal_from_array(ir)


def to_8_bit(values: Pixels) -> Pixels:
    return values if values.dtype == np.uint8 else stretch(values, levels_of(values))


def views_of(rgb: Picture, thermal: Thermal, masks: Masks | None = None) -> Views:
    ir = to_8_bit(thermal.values)
    if isinstance(rgb, str | os.PathLike):
        size = read_info(Path(rgb)).size_wh
        shrink = _shrink(size, _MATCHING_WIDTH)
        grey = read_visible(Path(rgb), grey=True, shrink=shrink)
        views = Views(grey, ir, rgb_size_wh=size, rgb_shrink=shrink, masks=masks)
    else:
        views = Views(_grey(np.asarray(rgb)), ir, masks=masks)
    _check_size(views.rgb_size_wh, rgb if _is_path(rgb) else "the visible picture")
    _check_size(views.ir_size_wh, f"the thermal partner of {rgb}" if _is_path(rgb) else "the thermal picture")
    return views


def masks_of_flight(pairs: Sequence[tuple[Picture, Picture]]) -> list[Masks | None]:
    """For each pair, what the pairs of its sizes show of borders and graphics. One or two alone give None."""
    groups: dict[tuple[Size | None, ...], list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        groups[tuple(map(_size_of, pair))].append(index)

    def load(index: int) -> tuple[Pixels, Pixels] | None:
        with suppress(OpvmError):  # registering it names the fault
            return _colour_sample(pairs[index][0]), as_thermal(pairs[index][1]).values
        return None

    def read(members: list[int], places: Sequence[int]) -> Iterator[tuple[Pixels, Pixels]]:
        return filter(None, in_parallel(load, [members[place] for place in places]))

    found: dict[int, Masks | None] = {}
    for (rgb_size, _), members in groups.items():
        if len(members) >= LEAST_VIEWS and rgb_size and min(rgb_size) >= MIN_SIDE_PX:
            found |= dict.fromkeys(members, find_masks(partial(read, members), len(members), rgb_size))
    return [found.get(index) for index in range(len(pairs))]


def _size_of(picture: Picture) -> Size | None:
    if not _is_path(picture):
        shape = np.asarray(picture).shape
        return (shape[1], shape[0]) if len(shape) > 1 else None
    with suppress(BadFileError):
        return read_info(Path(picture)).size_wh
    return None


def _colour_sample(rgb: Picture) -> Pixels:
    """Red ink hardly shows in grey."""
    if _is_path(rgb):
        size = read_info(Path(rgb)).size_wh
        return read_visible(Path(rgb), shrink=_shrink(size, working_side(size) // 2 + 1))
    image = np.asarray(rgb)
    return image if image.dtype == np.uint8 and image.shape[2:] == (3,) else _grey(image)


def _shrink(size: Size, least_width: int) -> int:
    return next(shrink for shrink in (4, 2, 1) if max(size) / shrink >= least_width or shrink == 1)


def _check_size(size: Size, name: str | os.PathLike[str]) -> None:
    if min(size) < MIN_SIDE_PX or max(size) > 8 * min(size):
        remedy = f"It needs {MIN_SIDE_PX} pixels each way, and one side at most 8 times the other"
        raise BadFileError(os.fspath(name), f"at {size[0]}x{size[1]} it cannot be registered", remedy)


def _is_path(picture: Picture) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(picture, str | os.PathLike)


def _grey(rgb: Pixels) -> Pixels:
    channels = rgb.shape[2] if rgb.ndim == 3 else 1
    if rgb.ndim not in (2, 3) or channels not in (1, 3, 4) or not rgb.size or rgb.dtype.kind not in "uif":
        raise OpvmError(
            f"An array of shape {rgb.shape} and type {rgb.dtype} is no visible picture. "
            "Pass numbers shaped (height, width, 3) in RGB order, or (height, width)."
        )
    rgb = np.ascontiguousarray(rgb if rgb.dtype == np.uint8 else colour_to_8_bit(rgb))
    return rgb.reshape(rgb.shape[:2]) if channels == 1 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
