"""One pass over thermal footage: which frames are new, how the camera moved, and where things moved."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from opvm.arrays import Complexes, Floats, Indices, Mask, Pixels
from opvm.flights.footage import Footage, nearest_in
from opvm.flights.movement import ACTIVITY_CELLS, Thumbnail, activity, camera_step, rough_step
from opvm.flights.repeats import find_repeats
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting

_SIDE = 110
_STEP_S = 1 / 14  # the camera is followed about this often
_STILL_WIDTHS = 0.015
_ANCHOR_STEPS = 5
_ANCHOR_REACH = np.array([0.2, 0.15, 0.03, 0.03])


class Traced(NamedTuple):
    """A stretch of a `ThermalTrace`."""

    frames: Indices
    differences: Floats
    activities: Pixels
    stepped: Indices
    steps: Floats


@dataclass(frozen=True, eq=False)
class ThermalTrace:
    footage: Footage
    differences: Floats  # of each frame from the one before; NaN if it cannot be read
    activities: Pixels  # likewise, by cell
    stepped: Indices  # the frames between which the camera was followed
    steps: Floats  # see `camera_step`

    @classmethod
    def joined(cls, footage: Footage, stretches: Iterable[Traced]) -> Self:
        differences = np.full(len(footage), np.nan)
        activities = np.zeros((len(footage), *ACTIVITY_CELLS[::-1]), np.float16)
        stepped, steps = [np.zeros(1, int)], []
        for one in stretches:
            known = ~np.isnan(one.differences)
            differences[one.frames[known]], activities[one.frames[known]] = (
                one.differences[known],
                one.activities[known],
            )
            stepped.append(one.stepped)
            steps.append(one.steps)
        return cls(footage, differences, activities, np.concatenate(stepped), np.vstack(steps))

    @cached_property
    def is_new(self) -> Mask:
        """False for a frame that the shutter froze, that repeats a slow sensor's last, or that cannot be read."""
        keys = self.footage.keyframes
        is_key = np.isin(np.arange(len(self.footage)), keys[1:][np.diff(keys) > 4])
        repeats = find_repeats(np.nan_to_num(self.differences, posinf=255), is_key, self.footage.frame_s)
        return ~repeats & ~np.isnan(self.differences)

    @cached_property
    def new_frames(self) -> Indices:
        return np.flatnonzero(self.is_new)

    def nearest_new(self, times_s: Floats) -> Indices:
        return self.new_frames[nearest_in(self.footage.times_s[self.new_frames], times_s)]

    def path(self) -> tuple[Floats, Floats, Floats]:
        """Moments of exposure; the summed steps up to each; and how many steps up to each were lost."""
        shown = np.maximum.accumulate(np.where(self.is_new, np.arange(len(self.is_new)), 0))
        times_s = self.footage.times_s[shown[self.stepped]]
        places = np.vstack([np.zeros(4), np.cumsum(np.nan_to_num(self.steps), 0)])
        lost = np.r_[0, np.cumsum(np.isnan(self.steps[:, 0]))]
        first = np.r_[True, np.diff(times_s) > 0]
        return times_s[first], places[first], lost[first]

    def velocities(self, times_s: Floats) -> Complexes:
        """Of the picture, in pixels a second. Where the camera was lost, it counts as still."""
        path_s, places, _ = self.path()
        before, after = (np.interp(times_s + lag, path_s, places[:, 0] + 1j * places[:, 1]) for lag in (-0.05, 0.05))
        return np.asarray((after - before) / 0.1 * self.footage.size_wh[0])

    def is_still(self) -> Mask:
        """For each frame, whether the camera stays put for a second either way."""
        path_s, places, _ = self.path()
        around_s = self.footage.times_s[:, None] + np.linspace(-1, 1, 9)
        travel = [np.ptp(np.interp(around_s, path_s, axis), axis=1) for axis in places.T]
        return np.asarray(np.max(travel, 0) < _STILL_WIDTHS)

    def is_lively(self, time_s: float, reach_s: float) -> bool:
        """Whether the camera or anything in view moves within this long of a moment."""
        times_s = self.footage.times_s
        near = slice(*np.searchsorted(times_s[self.stepped], [time_s - reach_s, time_s + reach_s]))
        travel = np.cumsum(np.nan_to_num(self.steps[near, :2], nan=1), 0)
        if len(travel) and np.ptp(travel, axis=0).max() * self.footage.size_wh[0] > 1:
            return True
        cells = self.activities[slice(*np.searchsorted(times_s, [time_s - reach_s, time_s + reach_s]))].astype(float)
        return bool(len(cells)) and bool((cells.max((1, 2)) > 0.3 + 6 * np.median(cells, (1, 2))).any())


class _Follower:
    """Measures each frame against one from a while ago. In a single short step, slow walkers would pass for ground."""

    def __init__(self, first: Thumbnail) -> None:
        self._anchor = self._last = first
        self._since_anchor: Floats = np.zeros(4)
        self._age = 0

    def step_to(self, frame: Thumbnail) -> Floats:
        if self._age >= _ANCHOR_STEPS or not (abs(self._since_anchor) < _ANCHOR_REACH).all():
            self._drop_anchor()
        rough = rough_step(self._last, frame)
        place = camera_step(self._anchor, frame, self._since_anchor + rough)
        if np.isnan(place[0]) and self._age:
            self._drop_anchor()
            place = camera_step(self._anchor, frame, rough)
        step = place - self._since_anchor
        self._since_anchor, self._last, self._age = place, frame, self._age + 1
        return step

    def _drop_anchor(self) -> None:
        self._anchor, self._since_anchor, self._age = self._last, np.zeros(4), 0


def trace(footage: Footage, progress: Progress) -> ThermalTrace:
    stretches = stretches_of(footage)
    footage.palette  # noqa: B018  (found once, before the threads ask for it)
    traced = in_parallel(partial(trace_stretch, footage), stretches)
    return ThermalTrace.joined(footage, counting(traced, "Reading thermal", len(stretches), progress))


def stretches_of(footage: Footage) -> list[range]:
    """Each also has the next one's first frame, so that no step is missing between the two."""
    return [range(task[0], min(task[-1] + 2, len(footage))) for task in footage.tasks(range(len(footage)), 100)]


def trace_stretch(footage: Footage, stretch: range) -> Traced:
    differences = np.full(len(stretch), np.nan)
    activities = np.zeros((len(stretch), *ACTIVITY_CELLS[::-1]), np.float16)
    every = max(round(_STEP_S / footage.frame_s), 1)
    steps, last, follower = {}, None, None
    for index, frame in footage.read(stretch):
        small, place = Thumbnail.of(footage.thermal(frame, quick=True), _SIDE), index - stretch.start
        if last is None:
            if index == 0 or place:
                differences[place] = np.inf
        elif small.pixels.shape == last.pixels.shape:
            differences[place], activities[place] = small.difference(last), activity(last, small)
        else:
            continue
        if follower and (place % every == 0 or index == stretch[-1]):
            steps[index] = follower.step_to(small)
        last, follower = small, follower or _Follower(small)
    stepped = np.array(list(steps), int)
    return Traced(np.array(stretch), differences, activities, stepped, np.reshape(list(steps.values()), (-1, 4)))
