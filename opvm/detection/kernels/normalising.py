"""Batch normalisation and SiLU together: two passes over a map in each direction, and one copy of it kept.

Maps are (cells, channels), with channels in whole `LANES`.
"""

import math

import numba
import numpy as np
import torch
from torch import Tensor

from opvm.arrays import Floats
from opvm.detection.kernels.lanes import LANES, Lanes, called, exp2, inlined, load, prefetch, spread, store
from opvm.detection.kernels.launching import kernel

_CELLS_A_PART = 128  # few enough to sum in float32


def mean_and_variance(y: Tensor) -> tuple[Tensor, Tensor]:
    sums = y.new_empty(_parts(y), 2, y.shape[1])
    _sum_moments(len(sums), y, sums)
    offset, square = sums.sum(0) / len(y)
    return y[0] + offset, (square - offset**2).clamp_min(0)


def activate(y: Tensor, scale: Tensor, shift: Tensor, result: Tensor) -> None:
    """SiLU of `y` * `scale` + `shift`. `result` may be `y`."""
    _activate(_parts(y), y, scale, shift, result)


def gradients(
    dz: Tensor, y: Tensor, mean: Tensor, sharpness: Tensor, gain: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of `y`, `gain` and `bias`. `sharpness` is one over the batch's deviation."""
    dy, sums, scale = torch.empty_like(y), y.new_empty(_parts(y), 2, y.shape[1]), gain * sharpness
    _through_activation(len(sums), dz, y, torch.stack([mean, scale, bias]), dy, sums)
    dbias, dscale = sums.sum(0)
    factors = torch.stack([mean, scale, dbias / len(y), dscale * sharpness**2 / len(y)])
    _through_statistics(len(sums), y, factors, dy)
    return dy, dscale * sharpness, dbias


def _parts(y: Tensor) -> int:
    return -(-len(y) // _CELLS_A_PART)


@kernel(2, 3)
def _sum_moments(parts: int, y: Floats, sums: Floats) -> None:
    """Around the first cell, since the squares of values far from zero would lose their variance."""
    for part in numba.prange(parts):
        _sum_moments_part(part, y, sums)


@called
def _sum_moments_part(part: int, y: Floats, sums: Floats) -> None:
    for c in range(0, y.shape[1], LANES):
        origin, total, squares = load(y, (0, c)), spread(0.0), spread(0.0)
        for cell in _cells(part, y):
            offset = load(y, (cell, c)) - origin
            total, squares = total + offset, squares + offset * offset
        store(sums, (part, 0, c), total)
        store(sums, (part, 1, c), squares)


@kernel(2, 1, 1, 2)
def _activate(parts: int, y: Floats, scale: Floats, shift: Floats, z: Floats) -> None:
    for part in numba.prange(parts):
        _activate_part(part, y, scale, shift, z)


@called
def _activate_part(part: int, y: Floats, scale: Floats, shift: Floats, z: Floats) -> None:
    for cell in _cells(part, y):
        for c in range(0, y.shape[1], LANES):
            x = load(y, (cell, c)) * load(scale, (c,)) + load(shift, (c,))
            store(z, (cell, c), x * _sigmoid(x))


@kernel(2, 2, 2, 2, 3)
def _through_activation(parts: int, dz: Floats, y: Floats, factors: Floats, dx: Floats, sums: Floats) -> None:
    for part in numba.prange(parts):
        _through_activation_part(part, dz, y, factors, dx, sums)


@called
def _through_activation_part(part: int, dz: Floats, y: Floats, factors: Floats, dx: Floats, sums: Floats) -> None:
    for cell in _cells(part, y):  # a loop of its own, since the processor overlaps short chains of operations better
        for c in range(0, y.shape[1], LANES):
            prefetch(dz, (cell, c))
            x = (load(y, (cell, c)) - load(factors, (0, c))) * load(factors, (1, c)) + load(factors, (2, c))
            store(dx, (cell, c), _sigmoid(x))
    for c in range(0, y.shape[1], LANES):
        total, moment = spread(0.0), spread(0.0)
        for cell in _cells(part, y):
            centred, gate = load(y, (cell, c)) - load(factors, (0, c)), load(dx, (cell, c))
            x = centred * load(factors, (1, c)) + load(factors, (2, c))
            slope = load(dz, (cell, c)) * gate * (1.0 + x * (1.0 - gate))
            store(dx, (cell, c), slope)
            total, moment = total + slope, moment + slope * centred
        store(sums, (part, 0, c), total)
        store(sums, (part, 1, c), moment)


@kernel(2, 2, 2)
def _through_statistics(parts: int, y: Floats, factors: Floats, dy: Floats) -> None:
    for part in numba.prange(parts):
        _through_statistics_part(part, y, factors, dy)


@called
def _through_statistics_part(part: int, y: Floats, factors: Floats, dy: Floats) -> None:
    for cell in _cells(part, y):
        for c in range(0, y.shape[1], LANES):
            explained = load(factors, (2, c)) + (load(y, (cell, c)) - load(factors, (0, c))) * load(factors, (3, c))
            store(dy, (cell, c), (load(dy, (cell, c)) - explained) * load(factors, (1, c)))


@inlined
def _cells(part: int, y: Floats) -> range:
    first = int(np.intp(part)) * _CELLS_A_PART
    return range(first, min(first + _CELLS_A_PART, len(y)))


@inlined
def _sigmoid(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp2(x * (-1 / math.log(2))))
