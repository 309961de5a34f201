"""Thermal frames that show no new exposure: frozen by the shutter, or repeated to fill a faster container."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvm.arrays import Floats, Mask

_REPEAT_SHARE = 0.2  # of the usual difference between a new frame and the one before
_USUAL = 0.85  # a quantile that still lands on new frames when three in four are repeats
_CONTEXT_S = 4.0
_ABRUPT = 3.0
_MOST_RECODING = 2.0  # of the usual difference


def find_repeats(differences: Floats, is_keyframe: Mask, times_s: Floats, *, depth: int = 2) -> Mask:
    """From each frame's difference from the one before.

    Compression makes a repeat nearly, not exactly, equal, and a hover can be as quiet beside a fast leg. But a
    freeze ends with a jump, as the picture catches up, while a hover ends gradually.
    """
    if len(times_s) < 2:
        return np.zeros(len(times_s), bool)
    frame_s = float(np.median(np.diff(times_s)))
    intervals_s = np.r_[frame_s, np.diff(times_s)]
    reach = max(round(_CONTEXT_S / frame_s), 1)
    stride = max(reach // 4, 1)
    around = sliding_window_view(np.pad(differences, reach, "symmetric"), 2 * reach + 1)[::stride]
    usual = np.quantile(around, _USUAL, axis=1).repeat(stride)[: len(differences)]
    quiet = differences < _REPEAT_SHARE * usual
    # A keyframe codes a frozen picture afresh, and the next few refine it, which looks like change.
    # A far larger change is the jump that ends a freeze, where an encoder also puts a keyframe.
    for key in np.flatnonzero(is_keyframe & (differences < _MOST_RECODING * usual)).tolist():
        if key >= 2 and quiet[key - 2 : key].all() and quiet[key + 3 : key + 5].all():
            quiet[key : key + 3] = True
    for start, stop in np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2).tolist():
        edge, beyond = (stop - 1, stop) if stop < len(quiet) else (start, start - 1)
        inside = min(differences[edge], np.median(differences[start:stop])) if is_keyframe[edge] else differences[edge]
        # After dropped frames, a gradual change has had longer to grow.
        if differences[beyond] < _ABRUPT * inside * max(intervals_s[beyond] / intervals_s[edge], 1):
            run = slice(start, stop)  # a hover, which may have freezes of its own
            quiet[run] = depth > 1 and find_repeats(differences[run], is_keyframe[run], times_s[run], depth=depth - 1)
    return quiet
