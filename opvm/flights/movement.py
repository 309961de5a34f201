"""What moved between two frames of one camera: the camera itself, and things in the scene."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from opvm.arrays import Floats, Pixels
from opvm.imaging.resizing import halved
from opvm.imaging.scene_mask import SceneMask

ACTIVITY_CELLS = (16, 12)
_PATCH = (9, 9)
_ROUNDS = 16
_SETTLED_PX = 0.03
_LEAST_LIKENESS = 0.04
_NOISE_IN_RELIEF = 6.0
_NOISE_CONTRAST = 0.2  # grey levels
_RIM_PX = 3  # a recorder's thin black frame, and the filters' reflection, stay put whatever the camera does


@dataclass(frozen=True, eq=False)
class Thumbnail:
    pixels: Pixels  # float32
    valid: Pixels | None = None  # uint8, 255 on the scene; None if all of it is
    is_8_bit: bool = False
    faint_share: float = 0.5  # of the view: detail counts the less, the further it is below this quantile of contrast

    @classmethod
    def of(cls, picture: Pixels, side: int, mask: SceneMask) -> "Thumbnail":
        """Its longer side is under twice `side`."""
        while max(picture.shape[:2]) >= 2 * side:
            picture = halved(picture)
        size_wh = picture.shape[1], picture.shape[0]
        return cls(picture.astype(np.float32), None if mask.is_whole else mask.valid(size_wh), picture.itemsize == 1)

    @cached_property
    def relief(self) -> Pixels:
        """Detail at a standard contrast, as uint8. Neither a thermal camera's gain nor its level shows in it."""
        if self.valid is None:
            detail = self.pixels - cv2.blur(self.pixels, (11, 11))
        else:
            scene = (self.valid > 0).astype(np.float32)
            around = cv2.blur(self.pixels * scene, (11, 11)) / (cv2.blur(scene, (11, 11)) + np.float32(1e-9))
            detail = (self.pixels - around) * scene
        mean_size = cv2.norm(detail, cv2.NORM_L1) / self._area
        return cv2.addWeighted(detail, 12 / (mean_size + 1e-3), detail, 0, 128, dtype=cv2.CV_8U)

    @cached_property
    def support(self) -> Pixels:
        """float32, 1 where `texture` comes from the scene alone, and else 0."""
        support = np.zeros_like(self.pixels)
        inside = np.s_[_RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX]
        support[inside] = 1 if self.valid is None else cv2.erode(self.valid, np.ones((3, 3), np.uint8))[inside] > 0
        return support

    @cached_property
    def texture(self) -> Pixels:
        """Detail at an even contrast all over, so that a few hot people do not outweigh the faint ground."""
        floor = 0.5 * self._contrast_at(self.faint_share)
        return cv2.divide(self._detail, self._contrast + np.float32(floor + 1e-3))

    @cached_property
    def _detail(self) -> Pixels:
        smooth = cv2.GaussianBlur(self.pixels, (3, 3), 0.7)
        return cv2.multiply(smooth - cv2.blur(smooth, (5, 5)), self.support)

    @cached_property
    def _contrast(self) -> Pixels:
        return cv2.blur(np.abs(self._detail), (5, 5))

    @property
    def clarity(self) -> float:
        """0 for an 8-bit image of noise alone, which a codec carries from frame to frame, and 1 for clear ground."""
        mean_contrast = cv2.sumElems(self._contrast)[0] / self._area
        return min(max(mean_contrast - _NOISE_CONTRAST, 0), 1) if self.is_8_bit else 1.0

    def _contrast_at(self, quantile: float) -> float:
        sample = np.sort(self._contrast[::6, ::6][self.support[::6, ::6] > 0])
        return float(sample[int(quantile * len(sample))]) if len(sample) else 0.0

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

    def remapped(self, where: Pixels) -> "Thumbnail":
        """Sampled at these float32 x, y."""
        pixels = cv2.remap(self.pixels, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if self.valid is None:
            return Thumbnail(pixels)
        return Thumbnail(pixels, cv2.remap(self.valid, where, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE))

    def faint_correlation(self, other: "Thumbnail", step: Floats) -> float:
        """How alike the faint detail of the two is, if it moved by this step."""
        texture, contrast = (moved_back(layer, step) for layer in (other.texture, other._contrast))
        is_faint = np.maximum(self._contrast, contrast) < 2 * self._contrast_at(0.5)
        return correlation(self.texture[is_faint], texture[is_faint])

    def difference(self, other: "Thumbnail") -> float:
        return cv2.norm(self.pixels, other.pixels, cv2.NORM_L1, self.valid) / self._area

    @property
    def _area(self) -> int:
        return self.pixels.size if self.valid is None else max(cv2.countNonZero(self.valid), 1)


def rough_step(before: Thumbnail, after: Thumbnail) -> Floats:
    """The shift alone, to the nearest pixel, in the form of `camera_step`."""
    surface = cv2.idft(cv2.mulSpectrums(after.spectrum, before.spectrum, 0, conjB=True))
    period = np.array(surface.shape[::-1])
    shift = (np.array(cv2.minMaxLoc(surface)[3]) + period // 2) % period - period // 2
    return np.array([*(shift / before.pixels.shape[1]), 0, 0])


class Match(NamedTuple):
    step: Floats  # see `camera_step`
    likeness: float  # 0..1: the share of the first image's texture that the step explains


def camera_step(before: Thumbnail, after: Thumbnail, guess: Floats) -> Floats:
    """How the picture moved: x and y in picture widths, then zoom and turn as logarithms, so that steps add up.

    Every part of the picture has a say, and those that move on their own lose it. NaN where it cannot be followed.
    """
    return match(before, after, guess).step


def match(before: Thumbnail, after: Thumbnail, guess: Floats) -> Match:
    width = before.pixels.shape[1]
    factor, move = _similarity(guess, width)
    fixed, slopes, energy = before.texture, before.slopes, before.energy
    is_masked = before.valid is not None or after.valid is not None
    shared = before.support * moved_back(after.support, guess) if is_masked else None
    for _ in range(_ROUNDS):  # inverse compositional Lucas-Kanade
        miss = _warped(after.texture, factor, move) - fixed
        if shared is not None:
            miss *= shared
        unlike = cv2.divide(cv2.blur(miss * miss, _PATCH), energy)
        weights = np.square(np.maximum(1 - unlike, 0))
        if shared is not None:
            weights *= shared
        weighted = slopes * weights.ravel()
        step = np.linalg.solve(weighted @ slopes.T + 1e-3 * np.eye(4), weighted @ miss.ravel()).tolist()
        factor /= complex(1 + step[2], step[3])
        move -= factor * complex(step[0], step[1])
        if abs(complex(*step[:2])) + abs(complex(*step[2:])) * width / 3 < _SETTLED_PX:
            break
    likeness = float(np.vdot(weights * before.support, energy) / (np.vdot(before.support, energy) + 1e-9))
    if likeness < _LEAST_LIKENESS or not 0.5 < abs(factor) < 2 or not fixed.any():
        return Match(np.full(4, np.nan), 0.0)
    move, log = move / np.sqrt(factor) / width, np.log(factor)
    return Match(np.array([move.real, move.imag, log.real, log.imag]), likeness)


def moved_back(image: Pixels, step: Floats) -> Pixels:
    """An image from after a step, on the pixels from before it."""
    return _warped(image, *_similarity(step, image.shape[1]))


def _similarity(step: Floats, width: int) -> tuple[complex, complex]:
    """A step as a factor about the image's centre, and a move in pixels."""
    factor = complex(np.exp(complex(*step[2:])))
    return factor, complex(*step[:2]) * width * factor**0.5


def _warped(image: Pixels, factor: complex, move: complex) -> Pixels:
    height, width = image.shape
    shift = move + complex(width - 1, height - 1) / 2 * (1 - factor)
    matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
    return cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def correlation(first: Pixels, second: Pixels) -> float:
    """Of two rows of texture, whose mean is zero."""
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-9))


def activity(before: Thumbnail, after: Thumbnail) -> Pixels:
    """How much changed, beyond noise, in each cell of a coarse grid."""
    change = cv2.subtract(cv2.absdiff(before.relief, after.relief), np.array(_NOISE_IN_RELIEF))
    return cv2.resize(change.astype(np.float32), ACTIVITY_CELLS, interpolation=cv2.INTER_AREA)
