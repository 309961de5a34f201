"""How much of a picture shows anything at all. Darkness, fog and smoke all lower it."""

import cv2
import numpy as np

from opvm.arrays import Complexes, Pixels
from opvm.registration.views import Pyramid

_SIDE = 150  # the view is judged at about this width, where even heavy grain has averaged out
_CELL = 8
_SHARP = 0.48
_FAINTEST_DETAIL = 0.8  # grey levels


def clarity(pyramid: Pyramid, points: Complexes) -> float:
    """The share of `points`, which span the view, near which the picture has sharp detail that is not noise."""
    if not len(points):
        return 0.0
    level = max(round(np.log2((max(np.ptp(points.real), np.ptp(points.imag)) + 1) / _SIDE)), 1)
    if min(pyramid[level].shape) < _CELL:
        return 0.0
    finer, detail = _detail(pyramid[level - 1], 2 * _CELL), _detail(pyramid[level], _CELL)
    height, width = np.minimum(finer.shape, detail.shape)
    cells = points / (_CELL * 2**level)
    at = np.clip(cells.imag.astype(int), 0, height - 1), np.clip(cells.real.astype(int), 0, width - 1)
    # Halving a picture halves the detail of its noise, and quadruples that of billowing smoke. Edges lie between.
    noise = float(np.quantile(finer, 0.25))
    is_sharp = finer[at] > _SHARP * detail[at]
    return float(np.mean((detail[at] > max(_FAINTEST_DETAIL, noise)) & is_sharp))


def _detail(grey: Pixels, cell: int) -> Pixels:
    """The RMS of the finest detail in each cell."""
    detail = grey - cv2.boxFilter(grey, cv2.CV_32F, (3, 3))
    power = cv2.resize(detail * detail, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)
    return cv2.sqrt(power)
