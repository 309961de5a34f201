"""What the convolutions share: the matrix product, and reading cells into room for it."""

import torch
from torch import Tensor

from opvm.arrays import Floats
from opvm.detection.kernels.lanes import LANES, Lanes, called, inlined, item, load, spread, store

ROWS = 4


def room(*shape: int) -> Tensor:
    """Rows lie an odd number of cache lines apart. At a power of two they would evict each other."""
    return torch.empty(*shape[:-1], shape[-1] | LANES, dtype=torch.float32, device="cpu")[..., : shape[-1]]


@inlined
def padded(x: Floats, image: int, row: int, column: int, channel: int) -> Lanes:
    is_inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
    return load(x, (image, row, column, channel)) if is_inside else spread(0.0)


@called
def multiply(a: Floats, b: Floats, result: Floats, adding: bool) -> None:
    """`b` and `result` are sixteen wide. `a` has any strides, and a multiple of `ROWS` rows."""
    for row in range(0, len(a), ROWS):
        if adding:
            r0, r1 = load(result, (row, 0)), load(result, (row + 1, 0))
            r2, r3 = load(result, (row + 2, 0)), load(result, (row + 3, 0))
        else:
            r0 = r1 = r2 = r3 = spread(0.0)
        for inner in range(len(b)):
            right = load(b, (inner, 0))
            r0 = r0 + right * item(a, (row, inner))
            r1 = r1 + right * item(a, (row + 1, inner))
            r2 = r2 + right * item(a, (row + 2, inner))
            r3 = r3 + right * item(a, (row + 3, inner))
        store(result, (row, 0), r0)
        store(result, (row + 1, 0), r1)
        store(result, (row + 2, 0), r2)
        store(result, (row + 3, 0), r3)
