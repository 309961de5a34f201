"""Frames that are no use to anyone. When in doubt, a frame stays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import cv2

from opvm.curation.glances import Glance, View
from opvm.curation.motion import find_motion

Key = TypeVar("Key")

BLANK = "both cameras are blank"
FROZEN = "the thermal picture is frozen"
BLURRED = "motion blur in {}"

_REPEAT_LEVELS = 0.35  # compression alone changes a repeated picture's coarse pixels by less, on average
_MOVED_PX = 3.0
_SOFT, _VERY_SOFT = 0.55, 0.4  # of a neighbour's detail


def with_issues(frames: Iterable[tuple[Key, Glance]]) -> Iterator[tuple[Key, Glance, str | None]]:
    """Each frame, in shooting order, with the reason to drop it if there is one. It looks one frame ahead."""
    upcoming = iter(frames)
    frame = next(upcoming, None)
    last_good: Glance | None = None
    first_showing: Glance | None = None  # of the present thermal picture
    while frame is not None:
        (key, glance), frame = frame, next(upcoming, None)
        if first_showing is None or not _repeats(first_showing.ir, glance.ir):
            first_showing = glance
        neighbours = [other for other in (last_good, frame and frame[1]) if other]
        issue = BLANK if is_blank(glance) else FROZEN if is_frozen(first_showing, glance) else blur(glance, neighbours)
        last_good = last_good if issue else glance
        yield key, glance, issue


def is_blank(glance: Glance) -> bool:
    return glance.rgb.is_blank and glance.ir.is_blank


def is_frozen(earlier: Glance, glance: Glance) -> bool:
    """The thermal picture repeats while the visible one moved as a whole, which drifting smoke does not."""
    if earlier is glance or glance.ir.is_blank or not _repeats(earlier.ir, glance.ir):
        return False
    if earlier.rgb.pixels.shape != glance.rgb.pixels.shape:
        return False
    motion = find_motion(earlier.rgb, glance.rgb)
    return motion.points >= 12 and motion.agreeing > 0.8 and motion.shift_px > _MOVED_PX


def blur(glance: Glance, neighbours: Sequence[Glance]) -> str | None:
    """The reason, if the frame has lost the detail that a neighbour shows of the same scene."""
    for other in neighbours:
        in_ir = _kept_detail(glance.ir, other.ir)[0] < _SOFT and _is_same_scene(glance.ir, other.ir)
        least, most = _kept_detail(glance.rgb, other.rgb)
        # Rain, fog and smoke soften every direction alike, and darkness slows the visible camera alone.
        is_streaked = most > 1.4 * least and glance.light == other.light == "day"
        in_rgb = least < _SOFT and (in_ir or is_streaked) and _is_same_scene(glance.rgb, other.rgb)
        if in_ir or in_rgb:
            cameras = "both cameras" if in_ir and in_rgb else f"the {'thermal' if in_ir else 'visible'} picture"
            return BLURRED.format(cameras)
    # Neighbours that show other ground are weaker evidence: it takes both of them, and streaks in both cameras.
    losses = [
        _kept_detail(*views) for other in neighbours for views in ((glance.ir, other.ir), (glance.rgb, other.rgb))
    ]
    if len(losses) == 4 and all(least < _VERY_SOFT and most > 1.6 * least for least, most in losses):
        return BLURRED.format("both cameras")
    return None


def _repeats(earlier: View, view: View) -> bool:
    if earlier.coarse.shape != view.coarse.shape:
        return False
    difference = cv2.absdiff(earlier.coarse, view.coarse)
    return bool(difference.mean() < min(_REPEAT_LEVELS, view.contrast / 10) and difference.max() < 10 * _REPEAT_LEVELS)


def _kept_detail(view: View, other: View) -> tuple[float, float]:
    """The share of the other's detail that this view has, along the direction with least and that with most."""
    if view.is_blank or other.is_blank or not 0.5 * other.contrast < view.contrast < 1.25 * other.contrast:
        return 1.0, 1.0
    shares = view.detail / (other.detail + 1e-6)
    return float(shares.min()), float(shares.max())


def _is_same_scene(view: View, other: View) -> bool:
    if view.pixels.shape != other.pixels.shape:
        return False
    motion = find_motion(other, view)
    return motion.points >= 10 and motion.agreeing >= 0.3
