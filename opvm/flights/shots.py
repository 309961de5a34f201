"""Choosing one visible and one thermal file from those that carry a shot's name."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta

from opvm.flights.listing import Photo, best_format_first
from opvm.imaging.metadata import PhotoInfo

Shot = tuple[list[Photo], list[Photo]]  # visible, thermal

_MAX_STAMP_GAP = timedelta(seconds=5)
_NEARLY_COVERS = 0.95


def split_shots(visible: list[Photo], thermal: list[Photo]) -> Iterator[Shot]:
    """Separate the shots that share a number, by time stamp and then by the text after the suffix."""
    if len(visible) == len(thermal) == 1 and visible[0].name.stamp == thermal[0].name.stamp:
        yield visible, thermal
        return
    for rgbs, irs in _by_stamp(visible, thermal):
        tails = {photo.name.tail for photo in irs}
        if len(tails) == 1 and not any(photo.name.tail in tails for photo in rgbs):
            tails = set()
            if len({photo.name.tail for photo in rgbs}) == 1:
                yield rgbs, irs
        for tail in sorted(tails):
            yield [p for p in rgbs if p.name.tail == tail], [p for p in irs if p.name.tail == tail]


def choose_files(visible: list[Photo], thermal: list[Photo]) -> tuple[Photo, Photo]:
    if len(visible) == len(thermal) == 1:
        return visible[0], thermal[0]
    ir = min(thermal, key=best_format_first)
    widest_first = sorted(visible, key=lambda photo: (photo.name.camera in ("z", "zoom"), best_format_first(photo)))
    if len({photo.name.camera for photo in visible}) == 1:
        return widest_first[0], ir
    # A TIFF converted from the camera's JPEG has often lost the focal length.
    views = (info for photo in thermal if (info := photo.read_header()) and info.focal_35mm > 0)
    view = next(views, None)
    return (max(widest_first, key=lambda photo: _detail_over(photo, view)) if view else widest_first[0]), ir


def _by_stamp(visible: list[Photo], thermal: list[Photo]) -> Iterator[Shot]:
    stamps = sorted({photo.name.stamp for photo in thermal if photo.name.stamp})
    shots: dict[datetime | None, Shot] = {}
    for photo in thermal:
        shots.setdefault(photo.name.stamp, ([], []))[1].append(photo)
    for photo in visible:
        own = photo.name.stamp
        nearest = min(((abs(stamp - own), stamp) for stamp in stamps), default=None) if own else None
        if nearest and nearest[0] <= _MAX_STAMP_GAP:
            shots[nearest[1]][0].append(photo)
        elif own is None and None in shots:
            shots[None][0].append(photo)
    yield from shots.values()


def _detail_over(photo: Photo, thermal: PhotoInfo) -> float:
    """Pixels per unit of angle, or 0 for a camera that does not see the whole thermal view."""
    info = photo.read_header()
    if info is None:
        return -1.0 if photo.name.camera in ("z", "zoom") else 0.0
    focal_px = _focal_px(info)
    # The focal length may or may not include digital zoom, so assume whichever makes covering harder.
    covers = all(
        side / (focal_px * (info.zoom or 1)) >= _NEARLY_COVERS * thermal_side / _focal_px(thermal)
        for side, thermal_side in zip(info.size_wh, thermal.size_wh, strict=True)
    )
    return focal_px if covers else 0.0


def _focal_px(info: PhotoInfo) -> float:
    return info.focal_35mm * math.hypot(*info.size_wh) / math.hypot(36, 24)
