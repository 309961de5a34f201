"""What moved between two frames of one camera: the camera itself, and things in the scene."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from opvm.arrays import Floats, Pixels
from opvm.imaging.resizing import halved

ACTIVITY_CELLS = (16, 12)
_PATCH = (9, 9)
_ROUNDS = 16
_SETTLED_PX = 0.03
_LEAST_LIKENESS = 0.04
_NOISE_IN_RELIEF = 6.0


@dataclass(frozen=True, eq=False)
class Thumbnail:
    pixels: Pixels  # float32

    @classmethod
    def of(cls, picture: Pixels, side: int) -> "Thumbnail":
        """Its longer side is under twice `side`."""
        while max(picture.shape[:2]) >= 2 * side:
            picture = halved(picture)
        return cls(picture.astype(np.float32))

    @cached_property
    def relief(self) -> Pixels:
        """Detail at a standard contrast, as uint8. Neither a thermal camera's gain nor its level shows in it."""
        detail = self.pixels - cv2.blur(self.pixels, (11, 11))
        mean_size = cv2.norm(detail, cv2.NORM_L1) / detail.size
        return cv2.addWeighted(detail, 12 / (mean_size + 1e-3), detail, 0, 128, dtype=cv2.CV_8U)

    @cached_property
    def texture(self) -> Pixels:
        """Detail at an even contrast all over, so that a few hot people do not outweigh the faint ground."""
        smooth = cv2.GaussianBlur(self.pixels, (3, 3), 0.7)
        detail = smooth - cv2.blur(smooth, (5, 5))
        size = cv2.blur(np.abs(detail), (5, 5))
        return cv2.divide(detail, size + np.float32(0.5 * np.median(size[::6, ::6]) + 1e-3))

    @cached_property
    def spectrum(self) -> Pixels:
        height, width = self.pixels.shape
        spare = cv2.getOptimalDFTSize(height) - height, cv2.getOptimalDFTSize(width) - width
        return cv2.dft(cv2.copyMakeBorder(self.texture, 0, spare[0], 0, spare[1], cv2.BORDER_CONSTANT))

    @cached_property
    def slopes(self) -> Pixels:
        """(4, pixels): how the texture changes with a shift each way, a zoom and a turn."""
        dx, dy = (cv2.Sobel(self.texture, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
        y, x = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in self.pixels.shape)
        return np.stack([dx, dy, x * dx + y[:, None] * dy, x * dy - y[:, None] * dx]).reshape(4, -1)

    @cached_property
    def energy(self) -> Pixels:
        return cv2.blur(self.texture**2, _PATCH) + np.float32(0.02)

    def difference(self, other: "Thumbnail") -> float:
        return cv2.norm(self.pixels, other.pixels, cv2.NORM_L1) / self.pixels.size


def rough_step(before: Thumbnail, after: Thumbnail) -> Floats:
    """The shift alone, to the nearest pixel, in the form of `camera_step`."""
    surface = cv2.idft(cv2.mulSpectrums(after.spectrum, before.spectrum, 0, conjB=True))
    period = np.array(surface.shape[::-1])
    shift = (np.array(cv2.minMaxLoc(surface)[3]) + period // 2) % period - period // 2
    return np.array([*(shift / before.pixels.shape[1]), 0, 0])


def camera_step(before: Thumbnail, after: Thumbnail, guess: Floats) -> Floats:
    """How the picture moved: x and y in picture widths, then zoom and turn as logarithms, so that steps add up.

    Every part of the picture has a say, and those that move on their own lose it. NaN where it cannot be followed.
    """
    height, width = before.pixels.shape
    factor = complex(np.exp(complex(*guess[2:])))
    move = complex(*guess[:2]) * width * factor**0.5
    centre, fixed = complex(width - 1, height - 1) / 2, before.texture
    slopes, energy = before.slopes, before.energy
    for _ in range(_ROUNDS):  # inverse compositional Lucas-Kanade
        shift = move + centre * (1 - factor)
        matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
        moved = cv2.warpAffine(after.texture, matrix, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        miss = moved - fixed
        unlike = cv2.divide(cv2.blur(miss * miss, _PATCH), energy)
        weights = np.square(np.maximum(1 - unlike, 0))
        weighted = slopes * weights.ravel()
        step = np.linalg.solve(weighted @ slopes.T + 1e-3 * np.eye(4), weighted @ miss.ravel()).tolist()
        factor /= complex(1 + step[2], step[3])
        move -= factor * complex(step[0], step[1])
        if abs(complex(*step[:2])) + abs(complex(*step[2:])) * width / 3 < _SETTLED_PX:
            break
    if np.mean(weights * energy) < _LEAST_LIKENESS * energy.mean() or not 0.5 < abs(factor) < 2 or not fixed.any():
        return np.full(4, np.nan)
    move, log = move / np.sqrt(factor) / width, np.log(factor)
    return np.array([move.real, move.imag, log.real, log.imag])


def activity(before: Thumbnail, after: Thumbnail) -> Pixels:
    """How much changed, beyond noise, in each cell of a coarse grid."""
    change = cv2.subtract(cv2.absdiff(before.relief, after.relief), np.array(_NOISE_IN_RELIEF))
    return cv2.resize(change.astype(np.float32), ACTIVITY_CELLS, interpolation=cv2.INTER_AREA)
