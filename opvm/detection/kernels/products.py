"""What the convolutions share: the matrix product, and reading cells into room for it."""

import torch
from torch import Tensor

from opvm.arrays import Floats
from opvm.detection.kernels.lanes import LANES, Lanes, called, inlined, item, load, spread, store

ROWS = 2  # a product's rows are a multiple of this


def room(*shape: int) -> Tensor:
    """Rows lie an odd number of cache lines apart. At a power of two they would evict each other."""
    return torch.empty(*shape[:-1], shape[-1] | LANES, dtype=torch.float32, device="cpu")[..., : shape[-1]]


@inlined
def padded(x: Floats, image: int, row: int, column: int, channel: int) -> Lanes:
    is_inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
    return load(x, (image, row, column, channel)) if is_inside else spread(0.0)


@called
def multiply(a: Floats, b: Floats, result: Floats, adding: bool) -> None:
    """`b` and `result` are sixteen wide. `a` has any strides."""
    sixes = len(a) // 6 * 6
    for row in range(0, sixes, 6):
        _multiply_rows(a, b, result, adding, row, 6)
    if len(a) - sixes > 2:
        _multiply_rows(a, b, result, adding, sixes, 4)
    elif len(a) > sixes:
        _multiply_rows(a, b, result, adding, sixes, 2)


@inlined
def _multiply_rows(a: Floats, b: Floats, result: Floats, adding: bool, row: int, count: int) -> None:
    """Six rows' sums fill AVX2's registers. `count` is a constant once inlined, so the tests cost nothing."""
    r0 = r1 = r2 = r3 = r4 = r5 = spread(0.0)
    for inner in range(len(b)):
        right = load(b, (inner, 0))
        r0, r1 = r0 + right * item(a, (row, inner)), r1 + right * item(a, (row + 1, inner))
        if count > 2:
            r2, r3 = r2 + right * item(a, (row + 2, inner)), r3 + right * item(a, (row + 3, inner))
        if count > 4:
            r4, r5 = r4 + right * item(a, (row + 4, inner)), r5 + right * item(a, (row + 5, inner))
    _put(result, row, r0, r1, adding)
    if count > 2:
        _put(result, row + 2, r2, r3, adding)
    if count > 4:
        _put(result, row + 4, r4, r5, adding)


@inlined
def _put(result: Floats, row: int, first: Lanes, second: Lanes, adding: bool) -> None:
    if adding:
        first, second = first + load(result, (row, 0)), second + load(result, (row + 1, 0))
    store(result, (row, 0), first)
    store(result, (row + 1, 0), second)
