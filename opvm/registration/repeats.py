"""Patterns that repeat at a short period, such as solar panels or crop rows.

The search cannot tell poses this close apart, and tie points fit every period alike. Only the whole view does, by where
the pattern ends.
"""

import cv2
import numpy as np

from opvm.registration.fields import as_channels
from opvm.registration.views import Level

_REACH, _NEAREST = 0.07, 0.015  # as shares of the view's longer side


def next_best_shift(level: Level) -> tuple[complex, float]:
    """The best other shift of the visible image, in thermal pixels, and its correlation over the present one."""
    level = level.halved
    reach, nearest = (max(round(share * max(level.ir.shape)), 2) for share in (_REACH, _NEAREST))
    ir, rgb = (field - cv2.blur(field, (15, 15)) for field in map(as_channels, (level.ir, level.rgb)))
    surface = cv2.matchTemplate(
        cv2.copyMakeBorder(rgb, reach, reach, reach, reach, cv2.BORDER_CONSTANT), ir, cv2.TM_CCORR
    )
    is_near = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= nearest
    is_peak = surface >= cv2.dilate(surface, np.ones((5, 5), np.uint8))
    _, other, _, (x, y) = cv2.minMaxLoc(surface * (is_peak & ~is_near))
    return complex(x - reach, y - reach) * level.step, other / max(float(surface[is_near].max()), 1e-6)
