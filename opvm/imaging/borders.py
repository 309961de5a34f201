"""Plain borders around the scene: margins and letterbox bars."""

from collections.abc import Sequence

import numpy as np

from opvm.arrays import Bounds, Pixels

_SAMPLES = 96  # along each side
_PLAIN_LEVELS = 2  # what compression leaves in a plain area
_STEP_LEVELS = 5
_STRAIGHT_SHARE = 0.35  # of a side must step at one row; the rest of the scene may be as dark as its bar
_BLEED_PX = 2  # a border's edge bleeds into the scene by compression, and again by resampling
_DEEPEST_LONE_BAR = 0.17  # of the image, for a bar at the top or one with text, that has none opposite
_TOP = 1
_LEAST_SCENE = 0.2  # of the image, each way


def find_bounds(image: Pixels) -> Bounds:
    """The scene inside a grey image's border, or the whole image.

    A border is one level up to a straight edge, which a skyline or an unlit field does not have.
    """
    sides = _sides(image)
    widths = [_border_width(side) for side in sides]
    for index, side in enumerate(sides):
        opposite = widths[index - 2]
        is_deep = widths[index] > _DEEPEST_LONE_BAR * 2 * len(side)
        if is_deep and not opposite and (index == _TOP or not _is_plain(side, widths[index], 0.995)):
            widths[index] = 0  # a clipped sky over a level horizon, or a calm sea with a ship on it
        elif opposite and not widths[index] and _mirrors(side, sides[index - 2], opposite):
            widths[index] = opposite
    return _bounds(image, widths)


def common_bounds(images: Sequence[Pixels]) -> Bounds:
    """The border that equally sized images of one camera share, though the dark ones may not show its edge."""
    height, width = images[0].shape
    found = abs(np.array([find_bounds(image) for image in images]) - (0, 0, width, height))
    widths = []
    for index, seen in enumerate(found.T):
        usual = int(np.quantile(seen[seen > 0], 0.5, method="higher")) if seen.any() else 0
        is_shared = np.sum(seen > 0) >= min(2, len(images)) and np.ptp(seen[seen > 0]) <= _BLEED_PX
        is_shared = is_shared and all(_is_plain(_sides(image)[index], usual, 0.7) for image in images)
        widths.append(usual if is_shared else 0)
    return _bounds(images[0], widths)


def _bounds(image: Pixels, widths: Sequence[int]) -> Bounds:
    height, width = image.shape
    left, top, right, bottom = widths
    if width - left - right < _LEAST_SCENE * width or height - top - bottom < _LEAST_SCENE * height:
        return 0, 0, width, height
    return left, top, width - right, height - bottom


def _sides(image: Pixels) -> list[Pixels]:
    """From the left, top, right and bottom: views whose rows go inwards. They leave out the other sides' borders."""
    sides = []
    for turned in (image.T, image, image.T[::-1], image[::-1]):
        depth, length = turned.shape
        sides.append(turned[: depth // 2, length // 5 : length - length // 5 : max(3 * length // (5 * _SAMPLES), 1)])
    return sides


def _departures(side: Pixels) -> Pixels:
    """From the outermost row's level, in grey levels. Measured values have no compression noise, so any counts."""
    level = np.median(side[0])
    if side.dtype != np.uint8:
        return np.where(side == level, 0, 255)
    return np.asarray(abs(side.astype(np.int16) - int(level)))


def _border_width(side: Pixels) -> int:
    if len(side) < 8 or np.mean(_departures(side[:1]) <= _PLAIN_LEVELS) < 0.8:
        return 0
    away = _departures(side)
    outer, inner = np.vstack([away[:1], away[:-3]]), away[2:]  # three rows apart, around a blurred edge
    is_step = (inner >= _STEP_LEVELS) & (inner > 4 * outer)
    is_clear = outer <= np.maximum(0.12 * np.quantile(inner, 0.75, axis=1, keepdims=True), _PLAIN_LEVELS)
    shares = np.where(is_clear.mean(1) >= 0.7, is_step.mean(1), 0)  # text may cross the edge
    # Text in a bar begins along one row too, but on less of it than the scene does.
    for row in np.argsort(-shares.round(1), kind="stable")[:4].tolist():
        if shares[row] >= _STRAIGHT_SHARE:
            rise = away[row : row + 4, is_step[row]].mean(1)
            width: int = row + int(np.argmax(rise > rise.max() / 2)) + _BLEED_PX
            if _is_plain(side, width, 0.7):
                return width
    return 0


def _is_plain(side: Pixels, width: int, share: float) -> bool:
    """Whether this share of a border is at one level. The last rows are left out, since JPEG rings there."""
    return bool(np.mean(_departures(side[: max(width - _BLEED_PX - 8, 1)]) <= _PLAIN_LEVELS) >= share)


def _mirrors(side: Pixels, opposite: Pixels, width: int) -> bool:
    """Bars come in twos, and the scene beside one of them may be as dark as the bar."""
    return _is_plain(side, width, 0.995) and abs(float(np.median(side[0])) - float(np.median(opposite[0]))) <= 1
