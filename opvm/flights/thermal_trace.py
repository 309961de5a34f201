"""One pass over thermal footage: which frames are new, how the camera moved, and where things moved."""

from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True, eq=False)
class ThermalTrace:
    footage: Footage
    differences: Floats  # of each frame from the one before; NaN if it cannot be read
    activities: Pixels  # likewise, by cell
    stepped: Indices  # the frames between which the camera was followed
    steps: Floats  # see `camera_step`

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
    differences = np.full(len(footage), np.nan)
    activities = np.zeros((len(footage), *ACTIVITY_CELLS[::-1]), np.float16)
    every = max(round(_STEP_S / footage.frame_s), 1)
    footage.palette  # noqa: B018  (found once, before the threads ask for it)

    def follow(task: list[int]) -> list[tuple[int, Floats]]:
        """Also reads the next task's first frame, so that no step is missing between the two."""
        end = min(task[-1] + 1, len(footage) - 1)
        steps, last, follower = [], None, None
        for index, frame in footage.read(range(task[0], end + 1)):
            small = Thumbnail.of(footage.thermal(frame, quick=True), _SIDE)
            if last is None:
                if index == 0 or index > task[0]:
                    differences[index] = np.inf
            elif small.pixels.shape == last.pixels.shape:
                differences[index], activities[index] = small.difference(last), activity(last, small)
            else:
                continue
            if follower and ((index - task[0]) % every == 0 or index == end):
                steps.append((index, follower.step_to(small)))
            last, follower = small, follower or _Follower(small)
        return steps

    tasks = footage.tasks(range(len(footage)), 100)
    steps = [
        step for done in counting(in_parallel(follow, tasks), "Reading thermal", len(tasks), progress) for step in done
    ]
    stepped = np.array([0, *(index for index, _ in steps)])
    return ThermalTrace(footage, differences, activities, stepped, np.array([step for _, step in steps]).reshape(-1, 4))
