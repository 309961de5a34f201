"""Placing a grid's points to a small fraction of a pixel, and checking that they are what they should be.

On the board, both a corner and a disc look the same when turned half round. Blur and blooming keep that symmetry,
so each point is moved until it holds. The window is laid out on the board: it follows the squares' size and their
perspective, and a disc's true centre is found in place of its ellipse's.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from opvm.arrays import Complexes, Floats
from opvm.calibration.board import Board
from opvm.calibration.features import sampled
from opvm.calibration.lattice import Grid, smooth_map

_CORNER_WINDOW, _DISC_WINDOW = 0.62, 0.52  # radii, in spacings
_EDGE_WINDOWS = (0.12, 0.25)
_SAMPLES_PER_RADIUS = 10
_LARGEST_SPACING_PX = 64  # larger boards are measured in a reduced picture
_STEP_SHARES = ((1.0, 1.0, 0.7), (0.7, 0.7, 0.7, 0.5))  # whole steps swing to and fro where squares are small
_LEAST_ROOM = 0.04  # the share of a window that the frame must hold
_MAX_STRAY = 0.15  # from where the other points put it, in spacings
_MAX_ASYMMETRY, _BLOTCHY = 0.35, 0.06
_MIN_CHEQUERED, _MIN_EDGE, _MIN_CORNER = 0.84, 0.76, 0.45  # correlations with an ideal corner


class _Settled(NamedTuple):
    places: Complexes
    asymmetry: float  # the median point's, as a share of its contrast
    pattern: Floats  # the symmetric part of each window
    weights: Floats


def refine(picture: Floats, grid: Grid) -> Complexes | None:
    """The grid's places, or None if the picture shows no such board there."""
    board = grid.board
    spacing_px = _spacing_px(board, grid.places)
    crop, origin, scale = _surroundings(picture, grid.places, spacing_px)
    spacing_px /= scale
    radius = _CORNER_WINDOW if board.is_chessboard else _DISC_WINDOW
    best = _settle(crop, board, (grid.places - origin) / scale, spacing_px, radius)
    if best is None or best.asymmetry > _MAX_ASYMMETRY:
        return None
    if not (_is_chequered(board, best.pattern, best.weights) if board.is_chessboard else _is_dotted(best.pattern)):
        return None
    places = best.places
    # Squares of foil or tape are blotchy, which spoils the symmetry. A narrow window sees less of that, and
    # their edges still meet at the corner. The measure that gives the smoothest grid is kept.
    if board.is_chessboard and best.asymmetry > _BLOTCHY:
        reaches = {round(share * spacing_px) for share in _EDGE_WINDOWS} - {0, 1, 2}
        rivals = [_where_edges_meet(crop, places, reach) for reach in sorted(reaches)]
        if radius * spacing_px > 6 and (narrow := _settle(crop, board, places, spacing_px, radius / 2)):
            rivals.append(narrow.places)
        places = min([places, *rivals], key=lambda rival: _misfit(board, rival))
    return places * scale + origin


def _where_edges_meet(crop: Floats, places: Complexes, reach: int) -> Complexes:
    padded = cv2.copyMakeBorder(crop, *[reach] * 4, cv2.BORDER_REPLICATE)
    xy = np.column_stack([places.real, places.imag]).astype(np.float32)[:, None] + reach
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 0.01)
    x, y = cv2.cornerSubPix(padded, xy, (reach, reach), (-1, -1), until).reshape(-1, 2).T.astype(float) - reach
    return np.asarray(x + 1j * y)


def _misfit(board: Board, places: Complexes) -> float:
    return float(np.linalg.norm(places - smooth_map(board.cells, places, board.cells)))


def _settle(crop: Floats, board: Board, places: Complexes, spacing_px: float, radius: float) -> _Settled | None:
    smooth = cv2.GaussianBlur(crop, (0, 0), max(0.7, 0.7 * radius * spacing_px / _SAMPLES_PER_RADIUS))
    layers = np.dstack([smooth, *(cv2.Sobel(smooth, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))])
    window, cells = _half_disc(), board.cells
    offsets = np.stack([window, -window]) * radius * board.spacing
    taper = 1 - np.sum(window**2, axis=1) ** (1 if board.is_chessboard else 4)
    modelled = smooth_map(cells, places, cells)
    for shares in _STEP_SHARES:
        around = smooth_map(cells, places, cells[:, None, None] + offsets) - modelled[:, None, None]
        if not np.isfinite(around).all():
            return None
        weights = taper * _is_inside(places[:, None, None] + around, crop).all(1)
        if weights.sum(1).min() < _LEAST_ROOM * taper.sum():
            return None
        for share in shares:
            values = sampled(layers, (places[:, None, None] + around).reshape(len(places), -1))
            step, pattern, asymmetry = _towards_symmetry(values.reshape(*around.shape, 3), window, weights)
            places = places + share * step / np.maximum(np.abs(step) / (0.25 * radius * spacing_px), 1)
        modelled = smooth_map(cells, places, cells)
        if not np.abs(places - modelled).max() < _MAX_STRAY * spacing_px:
            return None
    return _Settled(places, float(np.median(asymmetry)), pattern, weights)


def _spacing_px(board: Board, places: Complexes) -> float:
    apart = np.linalg.norm(board.cells[:, None] - board.cells, axis=2)
    return float(np.median(np.abs(places[:, None] - places)[np.isclose(apart, board.spacing)]))


def _surroundings(picture: Floats, places: Complexes, spacing_px: float) -> tuple[Floats, complex, int]:
    """The part of the picture that holds the board, where it starts, and how much it is reduced."""
    margin = 1.5 * spacing_px + 4
    left, top = (int(np.clip(side.min() - margin, 0, size - 2)) for side, size in _by_axis(places, picture))
    right, bottom = (int(max(side.max() + margin, 2)) for side, _ in _by_axis(places, picture))
    crop, scale = picture[top:bottom, left:right], 1
    while spacing_px / scale > _LARGEST_SPACING_PX:
        crop, scale = np.asarray(cv2.pyrDown(crop)), scale * 2
    return crop, complex(left, top), scale


def _by_axis(places: Complexes, picture: Floats) -> list[tuple[Floats, int]]:
    return [(places.real, picture.shape[1]), (places.imag, picture.shape[0])]


def _is_inside(places: Complexes, picture: Floats) -> Floats:
    return np.logical_and(*((side >= 1) & (side <= size - 2) for side, size in _by_axis(places, picture))).astype(float)


@cache
def _half_disc() -> Floats:
    steps = (np.arange(-_SAMPLES_PER_RADIUS, _SAMPLES_PER_RADIUS) + 0.5) / _SAMPLES_PER_RADIUS
    square = np.dstack(np.meshgrid(steps, steps[_SAMPLES_PER_RADIUS:])).reshape(-1, 2)
    return square[np.hypot(*square.T) < 1]


def _towards_symmetry(values: Floats, window: Floats, weights: Floats) -> tuple[Complexes, Floats, Floats]:
    """One Gauss-Newton step for each point, the symmetric part of its window, and how much is left beside that.

    `values` is (points, the two opposite halves, samples, the level and its two slopes).
    A heat gradient across the window is fitted along with the step.
    """
    odd, even = (values[:, 0] - values[:, 1]) / 2, values[..., 0].mean(1)
    total = weights.sum(1, keepdims=True) + 1e-9
    pattern = even - (even * weights).sum(1, keepdims=True) / total
    contrast = np.sqrt((weights * pattern**2).sum(1, keepdims=True) / total) + 1e-9
    odd /= contrast[..., None]
    design = np.concatenate([odd[..., 1:], np.broadcast_to(window, (*even.shape, 2))], axis=2)
    weighted = (design * weights[..., None]).transpose(0, 2, 1)
    solution = np.linalg.solve(weighted @ design + 1e-9 * np.eye(4), -weighted @ odd[..., :1])
    left = odd[..., 0] + (design @ solution)[..., 0]
    asymmetry = np.sqrt((weights * left**2).sum(1) / total[:, 0])
    return solution[:, 0, 0] + 1j * solution[:, 1, 0], pattern / contrast, asymmetry


def _is_chequered(board: Board, pattern: Floats, weights: Floats) -> bool:
    """A lattice of wires or of dots has saddles too, but they do not part four equal quadrants."""
    ideal = np.tanh(4 * _half_disc()).prod(1) * (-1) ** board.cells.sum(1, keepdims=True)
    likeness = (weights * pattern * ideal).sum(1) / np.sqrt((weights * ideal**2).sum(1) * weights.sum(1))
    likeness *= np.sign(likeness.sum())
    # Where the squares meet the margin is half a corner, which would pass for one more row.
    edges = likeness.reshape(board.rows, board.columns)
    worst_edge = min(np.median(edges[[0, -1]], axis=1).min(), np.median(edges[:, [0, -1]], axis=0).min())
    return bool(np.median(likeness) > _MIN_CHEQUERED and worst_edge > _MIN_EDGE and likeness.min() > _MIN_CORNER)


def _is_dotted(pattern: Floats) -> bool:
    """Discs stand alone on an even ground. The gaps between them, which form a grid too, run into each other."""
    distance = np.hypot(*_half_disc().T) * _DISC_WINDOW
    middle, rim = pattern[:, distance < 0.1].mean(1), pattern[:, distance > 0.46]
    depths = (middle[:, None] - rim) * np.sign(middle.sum())
    shallowest, deepest = np.percentile(depths, [10, 90], axis=1)
    return bool(deepest.min() > 0 and np.median(shallowest / deepest) > 0.55)
