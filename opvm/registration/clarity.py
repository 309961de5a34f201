"""How much of a picture shows anything at all. Darkness, fog and smoke all lower it."""

import cv2
import numpy as np

from opvm.arrays import Complexes, Pixels
from opvm.registration.views import Pyramid

_SIDE = 150  # the view is judged at about this width, where even heavy grain has averaged out
_CELL = 8
_FAINTEST_DETAIL = 1.5  # grey levels


def clarity(pyramid: Pyramid, points: Complexes) -> float:
    """The share of `points`, which span the view, near which the picture has sharp detail that is not noise."""
    if not len(points):
        return 0.0
    level = max(round(np.log2((max(np.ptp(points.real), np.ptp(points.imag)) + 1) / _SIDE)), 1)
    if min(pyramid[level].shape) < _CELL:
        return 0.0
    # Halving a picture about halves its noise, while a scene keeps its contrast.
    noise = float(np.quantile(_detail(pyramid[level - 1], 2 * _CELL), 0.25))
    detail = _detail(pyramid[level], _CELL)
    cells = points / (_CELL * 2**level)
    rows = np.clip(cells.imag.astype(int), 0, detail.shape[0] - 1)
    columns = np.clip(cells.real.astype(int), 0, detail.shape[1] - 1)
    return float(np.mean(detail[rows, columns] > max(_FAINTEST_DETAIL, noise)))


def _detail(grey: Pixels, cell: int) -> Pixels:
    """The RMS of the finest detail in each cell."""
    detail = grey - cv2.boxFilter(grey, cv2.CV_32F, (3, 3))
    power = cv2.resize(detail * detail, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)
    return cv2.sqrt(power)
