"""What moved between two frames of one camera: the camera itself, and things in the scene."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from opvm.arrays import Floats, Pixels
from opvm.flights.footage import halved_to

ACTIVITY_CELLS = (16, 12)
_LEAST_POINTS = 10
_FOLLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.01)
_NOISE_IN_RELIEF = 6.0


@dataclass(frozen=True, eq=False)
class Thumbnail:
    pixels: Pixels  # float32

    @classmethod
    def of(cls, picture: Pixels, side: int) -> "Thumbnail":
        return cls(halved_to(picture, side).astype(np.float32))

    @cached_property
    def relief(self) -> Pixels:
        """Detail at a standard contrast, as uint8. Neither a thermal camera's gain nor its level shows in it."""
        detail = self.pixels - cv2.blur(self.pixels, (11, 11))
        mean_size = cv2.norm(detail, cv2.NORM_L1) / detail.size
        return cv2.addWeighted(detail, 12 / (mean_size + 1e-3), detail, 0, 128, dtype=cv2.CV_8U)

    def difference(self, other: "Thumbnail") -> float:
        return cv2.norm(self.pixels, other.pixels, cv2.NORM_L1) / self.pixels.size


def camera_step(before: Thumbnail, after: Thumbnail, *, is_far: bool) -> Floats:
    """How the picture moved: x and y in picture widths, then zoom and turn as logarithms, so that steps add up.

    NaN where it cannot be followed. `is_far` allows for a shift of up to half the picture.
    """
    lost = np.full(4, np.nan)
    height, width = before.pixels.shape
    points = cv2.goodFeaturesToTrack(before.relief, 48, 0.02, width / 14)
    if points is None or len(points) < _LEAST_POINTS:
        return lost
    points = points.reshape(-1, 2)
    shift = (0.0, 0.0)
    if is_far:
        shift = cv2.phaseCorrelate(*(one.relief.astype(np.float32) - 128 for one in (before, after)))[0]  # type: ignore[assignment]
    found, is_found, _ = cv2.calcOpticalFlowPyrLK(
        before.relief,
        after.relief,
        points,
        points + np.array(shift, np.float32),
        winSize=(13, 13),
        maxLevel=2,
        criteria=_FOLLOW_STOP,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    followed = is_found.ravel() > 0
    if followed.sum() < _LEAST_POINTS:
        return lost
    centre = np.array([width - 1, height - 1], np.float32) / 2
    start, end = points[followed] - centre, found.reshape(-1, 2)[followed] - centre
    reach = 0.4 + 0.06 * float(np.hypot(*np.median(end - start, 0)))  # a lens bends a long step more
    matrix, agree = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=reach, maxIters=60, refineIters=3)
    if matrix is None or agree.sum() < max(_LEAST_POINTS, 0.45 * len(start)):
        return lost
    factor = complex(matrix[0, 0], matrix[1, 0])
    move, log = complex(*matrix[:, 2]) / np.sqrt(factor) / width, np.log(factor)
    return np.array([move.real, move.imag, log.real, log.imag])


def activity(before: Thumbnail, after: Thumbnail) -> Pixels:
    """How much changed, beyond noise, in each cell of a coarse grid."""
    change = cv2.subtract(cv2.absdiff(before.relief, after.relief), np.array(_NOISE_IN_RELIEF))
    return cv2.resize(change.astype(np.float32), ACTIVITY_CELLS, interpolation=cv2.INTER_AREA)
