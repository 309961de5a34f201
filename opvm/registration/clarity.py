"""How much of a picture shows anything at all. Darkness, fog and smoke all lower it."""

import cv2
import numpy as np

from opvm.arrays import Complexes, Mask, Pixels
from opvm.imaging.scene_mask import SceneMask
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
    finer, _ = _detail(pyramid[level - 1], pyramid.mask, 2 * _CELL)
    detail, is_scene = _detail(pyramid[level], pyramid.mask, _CELL)
    height, width = np.minimum(finer.shape, detail.shape)
    cells = points / (_CELL * 2**level)
    at = np.clip(cells.imag.astype(int), 0, height - 1), np.clip(cells.real.astype(int), 0, width - 1)
    if not is_scene[at].any():
        return 0.0
    # Halving a picture halves the detail of its noise, and quadruples that of billowing smoke. Edges lie between.
    noise = float(np.quantile(finer[:height, :width][is_scene[:height, :width]], 0.25))
    is_sharp = finer[at] > _SHARP * detail[at]
    return float(np.mean(((detail[at] > max(_FAINTEST_DETAIL, noise)) & is_sharp)[is_scene[at]]))


def _detail(grey: Pixels, mask: SceneMask, cell: int) -> tuple[Pixels, Mask]:
    """The RMS of the scene's finest detail in each cell, and whether the cell has enough scene to tell."""

    def by_cell(image: Pixels) -> Pixels:
        return cv2.resize(image, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)

    detail = grey - cv2.boxFilter(grey, cv2.CV_32F, (3, 3))
    if mask.is_whole:
        rms = cv2.sqrt(by_cell(detail * detail))
        return rms, np.ones(rms.shape, bool)
    valid = mask.valid((grey.shape[1], grey.shape[0])) / np.float32(255)
    share = by_cell(valid)
    return cv2.sqrt(by_cell(detail * detail * valid) / (share + np.float32(1e-6))), share > 0.4
