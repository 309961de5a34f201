"""The zoom between two frames of one camera, with no guess to start from."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from opvm.flights.movement import Thumbnail, correlation, match, moved_back, rough_step

# Each size is about a pixel smaller at the edge than the last, down to an eighth.
_SIZES = np.linspace(1, 1 / 8, 29)
_TURNS = np.radians(np.arange(4, 360, 4))
_SHORT_LIST = 4
_LEAST_SHARED_PX = 150
_LEAST_CORRELATION = 0.6
_LEAST_SIGMAS = 18  # the correlation times the root of the pixels that it is over


class _Trial(NamedTuple):
    wide: Thumbnail
    shrunk: Thumbnail  # the other frame
    size: float
    sign: int  # 1 for a zoom in


def zoom_between(before: Thumbnail, after: Thumbnail) -> float:
    """As a logarithm, positive for a zoom in. NaN if no zoom, turn or shift makes the two alike."""
    if before.pixels.shape != after.pixels.shape:
        return np.nan
    sigmas, zoom = _refined(_Trial(before, after, 1.0, 1))
    if sigmas > 3 * _LEAST_SIGMAS:
        return zoom
    trials = [_Trial(before, _shrunk(after, size), size, 1) for size in _SIZES[1:].tolist()]
    trials += [_Trial(after, _shrunk(before, size), size, -1) for size in _SIZES[1:].tolist()]
    sigmas, zoom = max((sigmas, zoom), _best_of(trials))
    if sigmas < _LEAST_SIGMAS:
        sigmas, zoom = _best_of([_Trial(before, _shrunk(after, 1, turn), 1.0, 1) for turn in _TURNS.tolist()])
    return zoom if sigmas >= _LEAST_SIGMAS else np.nan


def _best_of(trials: list[_Trial]) -> tuple[float, float]:
    def peak(trial: _Trial) -> float:
        surface = cv2.idft(cv2.mulSpectrums(trial.shrunk.spectrum, trial.wide.spectrum, 0, conjB=True))
        return float(surface.max() / (surface.std() + 1e-9))

    return max(map(_refined, sorted(trials, key=peak)[-_SHORT_LIST:]))


def _shrunk(image: Thumbnail, size: float, turn: float = 0.0) -> Thumbnail:
    """About its centre, on a sheet of the same size."""
    height, width = image.pixels.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), np.degrees(turn), size)
    smooth = cv2.GaussianBlur(image.pixels, (0, 0), 0.4 * np.sqrt(size**-2 - 1) + 0.01)
    pixels = cv2.warpAffine(smooth, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    valid = cv2.warpAffine(image.support, matrix, (width, height)) > 0.99
    return Thumbnail(pixels, valid.astype(np.uint8) * np.uint8(255))


def _refined(trial: _Trial) -> tuple[float, float]:
    """How sure the match is, and its zoom."""
    wide, shrunk = trial.wide, trial.shrunk
    height, width = wide.pixels.shape
    rough, best = rough_step(shrunk, wide), (0.0, 0.0)
    # The correlation wraps round, so a shift may also be a whole sheet the other way.
    periods = np.sign(rough[:2]) * wide.spectrum.shape[::-1] / width
    for wraps in product((0, 1), repeat=2):
        guess = np.r_[rough[:2] - periods * wraps, 0, 0]
        if (abs(guess[:2]) * width > 0.9 * np.array([width, height])).any():
            continue
        step = match(shrunk, wide, guess).step
        if np.isnan(step[0]):
            continue
        texture, support = (moved_back(layer, step) for layer in (wide.texture, wide.support))
        shared = support * shrunk.support > 0.99
        if shared.sum() >= _LEAST_SHARED_PX:
            alike = correlation(texture[shared], shrunk.texture[shared])
            if alike > _LEAST_CORRELATION:
                best = max(best, (alike * shared.sum() ** 0.5, -trial.sign * float(step[2] + np.log(trial.size))))
    return best
