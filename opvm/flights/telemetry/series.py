"""Values sampled over time, read at other times."""

import numpy as np

from opvm.arrays import Floats

# A gap is bridged if it is within three of the log's usual steps, kept between these bounds.
_BRIDGED_S = (3.0, 30.0)


def wrapped(degrees: Floats) -> Floats:
    """Within -180..180. A value that is there already keeps its every digit."""
    return np.where(np.abs(degrees) <= 180, degrees, (degrees + 180) % 360 - 180)


def interpolated(times_s: Floats, values: Floats, at_s: Floats, *, angle: bool = False) -> Floats:
    """Linear between the known samples on either side. NaN outside them, and across a long gap."""
    longest_s = _longest_gap_s(times_s)
    times_s, values = _known(times_s, values)
    if not len(times_s):
        return np.full(np.shape(at_s), np.nan)
    between = np.interp(at_s, times_s, np.unwrap(values, period=360) if angle else values, np.nan, np.nan)
    before = times_s[np.maximum(np.searchsorted(times_s, at_s, "right") - 1, 0)]
    after = times_s[np.minimum(np.searchsorted(times_s, at_s), len(times_s) - 1)]
    return np.where(after - before <= longest_s, wrapped(between) if angle else between, np.nan)


def held(times_s: Floats, values: Floats, at_s: Floats) -> Floats:
    """The latest known sample at or before each time."""
    times_s, values = _known(times_s, values)
    latest: Floats = np.append(np.nan, values)[np.searchsorted(times_s, at_s, "right")]
    return latest


def _known(times_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(times_s, kind="stable")
    order = order[np.isfinite(times_s[order]) & np.isfinite(values[order])]
    return times_s[order], values[order]


def _longest_gap_s(times_s: Floats) -> float:
    steps = np.diff(times_s)
    steps = steps[steps > 0]
    return float(np.clip(3 * np.median(steps) if len(steps) else 0, *_BRIDGED_S))
