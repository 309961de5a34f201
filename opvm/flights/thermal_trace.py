"""One pass over thermal footage: which frames are new, how the camera moved, and where things moved."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from opvm.arrays import Floats, Indices, Mask, Pixels
from opvm.errors import BadFileError
from opvm.flights.following import Follower, frames_a_step
from opvm.flights.footage import Footage, Frame, nearest_in
from opvm.flights.movement import ACTIVITY_CELLS, Thumbnail, activity
from opvm.flights.repeats import find_repeats
from opvm.flights.zoom_search import zoom_between
from opvm.flights.zooms import Path, Zooms, find_zooms
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting

_SIDE = 110
_STILL_WIDTHS = 0.015
LONGEST_STEP_S = 0.3  # within a longer one the camera could be anywhere
_SHORTEST_SPAN_S = 0.005
_OVERRUN_S = 0.025  # how far the path is carried on past its end, or into a freeze


class Traced(NamedTuple):
    """A stretch of a `ThermalTrace`."""

    frames: Indices
    differences: Floats
    activities: Pixels
    stepped: Indices
    steps: Floats
    likenesses: Floats


@dataclass(frozen=True, eq=False)
class ThermalTrace:
    footage: Footage
    differences: Floats  # of each frame from the one before; NaN if it cannot be read
    activities: Pixels  # likewise, by cell
    stepped: Indices  # the frames between which the camera was followed
    steps: Floats  # see `camera_step`
    likenesses: Floats  # of each step; see `Followed`

    @classmethod
    def joined(cls, footage: Footage, stretches: Iterable[Traced]) -> Self:
        differences = np.full(len(footage), np.nan)
        activities = np.zeros((len(footage), *ACTIVITY_CELLS[::-1]), np.float16)
        stepped, steps, likenesses = [np.zeros(1, int)], [], []
        for one in stretches:
            known = ~np.isnan(one.differences)
            differences[one.frames[known]], activities[one.frames[known]] = (
                one.differences[known],
                one.activities[known],
            )
            stepped.append(one.stepped)
            steps.append(one.steps)
            likenesses.append(one.likenesses)
        return cls(
            footage, differences, activities, np.concatenate(stepped), np.vstack(steps), np.concatenate(likenesses)
        )

    @cached_property
    def is_new(self) -> Mask:
        """False for a frame that the shutter froze, that repeats a slow sensor's last, or that cannot be read."""
        keys = self.footage.keyframes
        is_key = np.isin(np.arange(len(self.footage)), keys[1:][np.diff(keys) > 4])
        repeats = find_repeats(np.nan_to_num(self.differences, posinf=255), is_key, self.footage.times_s)
        return ~repeats & ~np.isnan(self.differences)

    @cached_property
    def new_frames(self) -> Indices:
        return np.flatnonzero(self.is_new)

    def nearest_new(self, times_s: Floats) -> Indices:
        return self.new_frames[nearest_in(self.footage.times_s[self.new_frames], times_s)]

    def path(self) -> tuple[Floats, Floats, Floats]:
        """Moments of exposure; the summed steps up to each; and how many steps up to each were lost."""
        frames, first = self._exposures
        places = np.vstack([np.zeros(4), np.cumsum(np.nan_to_num(self.steps), 0)])
        lost = np.r_[0, np.cumsum(np.isnan(self.steps[:, 0]))]
        return self.footage.times_s[frames], places[first], lost[first]

    @cached_property
    def _exposures(self) -> tuple[Indices, Indices]:
        """The new frames that `stepped` shows, and where in it each is first shown."""
        shown = np.maximum.accumulate(np.where(self.is_new, np.arange(len(self.is_new)), 0))
        return np.unique(shown[self.stepped], return_index=True)

    def zoom_levels(self, ir_times_s: Floats) -> Indices:
        """A label for each time, equal for two times only if the camera is at the same zoom at both."""
        return self.zooms.levels(self.footage.times_s[self.footage.nearest(ir_times_s)])

    @cached_property
    def zooms(self) -> Zooms:
        """Decodes two frames wherever the camera was lost and found again."""
        (frames, first), (times_s, places, _) = self._exposures, self.path()

        def measure(start: int, end: int) -> float:
            try:
                before, after = (_thumbnail(self.footage, self.footage.frame(frames[at])) for at in (start, end))
            except BadFileError:
                return np.nan
            return zoom_between(before, after)

        likenesses = np.minimum.reduceat(self.likenesses[: first[-1]], first[:-1]) if len(first) > 1 else np.zeros(0)
        return find_zooms(Path(times_s, places, likenesses), measure)

    def motion_between(self, from_s: Floats, to_s: Floats) -> Floats:
        """(N, 4) steps between nearby times, as `camera_step` gives them. NaN where the camera was lost or zooming."""
        times_s, places, lost = self.path()
        breaks = np.flatnonzero(
            (np.diff(lost) > 0) | (np.diff(times_s) > LONGEST_STEP_S) | self.zooms.overlap(times_s[:-1], times_s[1:])
        )
        early_s, late_s = np.minimum(from_s, to_s), np.maximum(from_s, to_s)
        motion = np.full((len(early_s), 4), np.nan)
        for run in np.split(np.arange(len(times_s)), breaks + 1):
            inside = (early_s >= times_s[run[0]] - _OVERRUN_S) & (late_s <= times_s[run[-1]] + _OVERRUN_S)
            if len(run) > 1 and inside.any():
                motion[inside] = _cubic_change(times_s[run], places[run], from_s[inside], to_s[inside])
        motion[self.zooms.overlap(early_s, late_s)] = np.nan
        return motion

    def rates_between(self, from_s: Floats, to_s: Floats) -> Floats:
        """The same, a second. Where a freeze or the file's end cuts that time off, the rate at `from_s` goes on."""
        middles_s, spans_s = (from_s + to_s) / 2, np.maximum(abs(to_s - from_s), _SHORTEST_SPAN_S)
        rates = self.motion_between(middles_s - spans_s / 2, middles_s + spans_s / 2) / spans_s[:, None]
        at_start = self.motion_between(from_s - _SHORTEST_SPAN_S / 2, from_s + _SHORTEST_SPAN_S / 2) / _SHORTEST_SPAN_S
        return np.where(np.isnan(rates), at_start, rates)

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


def _cubic_change(times_s: Floats, places: Floats, from_s: Floats, to_s: Floats) -> Floats:
    """Along the cubic through the four nearest places. Importing scipy's splines would add 0.3 s to a build."""
    count, middles_s = min(len(times_s), 4), (from_s + to_s) / 2
    first = np.clip(np.searchsorted(times_s, middles_s) - 2, 0, len(times_s) - count)
    near, powers = first[:, None] + np.arange(count), np.arange(count)
    terms = np.linalg.solve((times_s[near] - middles_s[:, None])[..., None] ** powers, places[near])
    half_s = (to_s - middles_s)[:, None]
    return np.asarray(np.einsum("np,npk->nk", half_s**powers - (-half_s) ** powers, terms))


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
    every, follower, last = frames_a_step(footage.frame_s), Follower(), None
    for index, frame in footage.read(stretch):
        small, place = _thumbnail(footage, frame), index - stretch.start
        if last is None:
            if index == 0 or place:
                differences[place] = np.inf
        elif small.pixels.shape == last.pixels.shape:
            differences[place], activities[place] = small.difference(last), activity(last, small)
        else:
            continue
        if last is None or place % every == 0 or index == stretch[-1]:
            follower.add(index, small)
        last = small
    return Traced(np.array(stretch), differences, activities, *follower.finish())


def _thumbnail(footage: Footage, frame: Frame) -> Thumbnail:
    return Thumbnail.of(footage.thermal(frame, quick=True), _SIDE, footage.mask)
