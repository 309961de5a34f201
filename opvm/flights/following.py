"""Follow a camera through a run of frames."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opvm.arrays import Floats, Indices
from opvm.flights.movement import Match, Thumbnail, match, rough_step

_STEP_S = 1 / 14  # the camera is followed about this often
_ANCHOR_STEPS = 5
_ANCHOR_REACH = np.array([0.2, 0.15, 0.03, 0.03])
_PATTERN_SHARE = 0.9  # what covers the other tenth of the view is more than a few people
_PATTERN_CORRELATION = 0.25
_RIGID_LIKENESS = 0.4
_WEAK_LIKENESS = 0.15  # chance reaches this across a zoom
_BATCH = 64  # frames that are held, and judged together for a fixed pattern


class Followed(NamedTuple):
    frames: Indices  # each but the first
    steps: Floats  # (N, 4), to each from the one before; see `camera_step`
    likenesses: Floats  # see `Match`; lower where the ground is faint, and 0 if it may be chance


def frames_a_step(frame_s: float) -> int:
    return max(round(_STEP_S / frame_s), 1)


class Follower:
    def __init__(self) -> None:
        self._held: list[Thumbnail] = []
        self._frames: list[int] = []
        self._matches: list[Match] = []

    def add(self, frame: int, image: Thumbnail) -> None:
        self._frames.append(frame)
        self._held.append(image)
        if len(self._held) > _BATCH:
            self._follow_held()

    def finish(self) -> Followed:
        self._follow_held()
        steps = np.reshape([found.step for found in self._matches], (-1, 4))
        return Followed(np.array(self._frames[1:], int), steps, np.array([found.likeness for found in self._matches]))

    def _follow_held(self) -> None:
        images, self._held = self._held, self._held[-1:]
        if len(images) < 2:
            return
        if _shows_fixed_pattern(images[0], images[: 0 : -max(len(images) // 4, 1)]):
            images = [replace(image, faint_share=_PATTERN_SHARE) for image in images]
        self._matches += _matches(images)


def _shows_fixed_pattern(first: Thumbnail, others: list[Thumbnail]) -> bool:
    """Whether the faint detail stays put throughout while the strong edges move as one, which walkers do not."""
    if any(first.faint_correlation(other, np.zeros(4)) < _PATTERN_CORRELATION for other in others):
        return False
    before = replace(first, faint_share=_PATTERN_SHARE)
    for other in others:
        after = replace(other, faint_share=_PATTERN_SHARE)
        step, likeness = match(before, after, rough_step(before, after))
        if likeness > _RIGID_LIKENESS and first.faint_correlation(other, step) < _PATTERN_CORRELATION:
            return True
    return False


def _matches(images: list[Thumbnail]) -> list[Match]:
    """Measures each image against one from a while ago. In a single short step, slow walkers would pass for ground."""
    anchor = last = images.pop(0)
    since_anchor: Floats = np.zeros(4)
    step, age, matches = since_anchor, 0, []
    while images:
        image = images.pop(0)  # so that its filters' results are let go
        if age >= _ANCHOR_STEPS or not (abs(since_anchor) < _ANCHOR_REACH).all():
            anchor, since_anchor, age = last, np.zeros(4), 0
        rough = rough_step(last, image)
        # A fast turn or zoom blurs the rough step, but it goes on much as it went.
        guesses = [rough, step] if np.hypot(*step[2:]) > _ANCHOR_REACH[2] / 2 else [rough]
        found = max((match(anchor, image, since_anchor + guess) for guess in guesses), key=lambda its: its.likeness)
        if found.likeness < _WEAK_LIKENESS and age:
            anchor, since_anchor, age = last, np.zeros(4), 0
            found = match(anchor, image, rough)
        step = found.step - since_anchor
        likeness = found.likeness if found.likeness > _WEAK_LIKENESS else 0.0
        matches.append(Match(step, likeness * min(last.clarity, image.clarity)))
        since_anchor, last, age = found.step, image, age + 1 if likeness else _ANCHOR_STEPS
    return matches
