"""Frames that are no use to anyone. When in doubt, a frame stays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self, TypeVar

import cv2

from opvm.curation.glances import Glance, View
from opvm.curation.motion import find_motion

Key = TypeVar("Key")

BLANK = "both cameras are blank"
FROZEN = "the thermal picture is frozen"
BLURRED = "motion blur in {}"

_REPEAT_LEVELS = 0.35  # compression alone changes a repeated picture's coarse pixels by less, on average
_MOVED_PX = 3.0
_SAME_SHAPES = 0.75
_SOFT, _VERY_SOFT = 0.55, 0.4  # of a neighbour's detail
_STREAKED, _SMEARED = 1.4, 1.6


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
    losses = [(_Loss.of(glance.ir, other.ir), _Loss.of(glance.rgb, other.rgb)) for other in neighbours]
    for other, (ir, rgb) in zip(neighbours, losses, strict=True):
        in_ir = ir.is_soft and _is_same_scene(glance.ir, other.ir)
        # Rain, fog and smoke soften every direction alike, and darkness slows the visible camera alone.
        is_motion = in_ir or (rgb.streaks > _STREAKED and glance.light == other.light == "day")
        in_rgb = rgb.is_soft and is_motion and _is_same_scene(glance.rgb, other.rgb)
        if in_ir or in_rgb:
            cameras = "both cameras" if in_ir and in_rgb else f"the {'thermal' if in_ir else 'visible'} picture"
            return BLURRED.format(cameras)
    # Neighbours that show other ground are weaker evidence: it takes both of them, and streaks in both cameras.
    if len(losses) == 2 and all(one.least < _VERY_SOFT and one.streaks > _SMEARED for two in losses for one in two):
        return BLURRED.format("both cameras")
    return None


class _Loss(NamedTuple):
    """What a view has of another's detail."""

    least: float  # the share along the worst direction
    streaks: float  # the best direction's share over that

    @classmethod
    def of(cls, view: View, other: View) -> Self:
        contrast = view.contrast / max(other.contrast, 1e-6)
        if view.is_blank or other.is_blank or not 0.2 < contrast < 1.25:
            return cls(1.0, 1.0)
        shares = (view.detail + 1e-6) / (other.detail + 1e-6)
        least, streaks = float(shares.min()), float(shares.max() / shares.min())
        if streaks > _SMEARED:  # a long smear takes the contrast with it, which `detail` allows for as gain
            return cls(least * min(contrast, 1), streaks)
        return cls(least if contrast > 0.5 else 1.0, streaks)

    @property
    def is_soft(self) -> bool:
        return self.least < _SOFT


def _repeats(earlier: View, view: View) -> bool:
    if earlier.coarse.shape != view.coarse.shape:
        return False
    difference = cv2.absdiff(earlier.coarse, view.coarse)
    return bool(difference.mean() < min(_REPEAT_LEVELS, view.contrast / 10) and difference.max() < 10 * _REPEAT_LEVELS)


def _is_same_scene(view: View, other: View) -> bool:
    if view.pixels.shape != other.pixels.shape:
        return False
    motion = find_motion(other, view)
    if motion.points >= 10 and motion.agreeing >= 0.3:
        return True
    # A long smear leaves no point to follow, but the broad shapes still fit at some shift.
    broad, others = (cv2.pyrDown(one.coarse) - cv2.blur(cv2.pyrDown(one.coarse), (11, 11)) for one in (view, other))
    top, left = (side // 5 for side in broad.shape)
    middle = broad[top : len(broad) - top, left : broad.shape[1] - left]
    return middle.size > 200 and float(cv2.matchTemplate(others, middle, cv2.TM_CCOEFF_NORMED).max()) > _SAME_SHAPES
