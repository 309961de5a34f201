"""The weights' gradient of any other convolution. oneDNN's takes up to twice as long as its forward pass."""

import numba
import numpy as np
import torch
from torch import Tensor

from opvm.arrays import Floats
from opvm.detection.kernels.lanes import LANES, called, load, store
from opvm.detection.kernels.launching import kernel
from opvm.detection.kernels.products import multiply, padded, room

_CELLS = 64  # at a time


def weight_gradient(x: Tensor, dy: Tensor, side: int) -> Tensor:
    """Of maps that are (batch, height, width, channels), for a `side` of 1 or 3 and a stride of 1 or 2."""
    inputs, panels, dy_cells = x.shape[3], dy.shape[3] // LANES, dy.shape[:3].numel()
    parts = min(torch.get_num_threads(), -(-dy_cells // _CELLS))
    sums = x.new_empty(parts, panels, side * side * inputs, LANES)
    _correlate(parts, x, dy, sums, room(parts, _CELLS, sums.shape[2]), room(parts, panels, _CELLS, LANES))
    return sums.sum(0).mT.reshape(-1, side, side, inputs).permute(0, 3, 1, 2)


@called
def _correlate_part(
    part: int, parts: int, x: Floats, dy: Floats, sums: Floats, patches: Floats, slopes: Floats
) -> None:
    _, height, width, _ = dy.shape
    inputs, cells = x.shape[3], len(dy) * height * width
    side, stride = 1 if patches.shape[1] == inputs else 3, 1 if x.shape[1:3] == dy.shape[1:3] else 2
    start, stop = cells * part // parts, cells * (part + 1) // parts
    for first in range(start, stop, len(patches)):
        count = min(len(patches), stop - first)
        for slot in range(count):
            rest, column = divmod(first + slot, width)
            n, row = divmod(rest, height)
            top, left, at = row * stride - side // 2, column * stride - side // 2, 0
            for y in range(top, top + side):
                for across in range(left, left + side):
                    for c in range(0, inputs, LANES):
                        store(patches, (slot, at), padded(x, n, y, across, c))
                        at += LANES
            for panel in range(len(slopes)):
                store(slopes, (panel, slot, 0), load(dy, (n, row, column, panel * LANES)))
        for panel in range(len(slopes)):
            multiply(patches.T, slopes[panel, :count], sums[panel], first > start)


@kernel(4, 4, 4, 3, 4)
def _correlate(parts: int, x: Floats, dy: Floats, sums: Floats, patches: Floats, slopes: Floats) -> None:
    for part in numba.prange(parts):
        _correlate_part(np.intp(part), parts, x, dy, sums[part], patches[part], slopes[part])
