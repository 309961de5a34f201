"""The borders and on-screen graphics of a recording."""

from collections.abc import Iterator, Sequence

import numpy as np

from opvm.arrays import Indices, Pixels
from opvm.flights.footage import Footage, nearest_in
from opvm.imaging.masking import find_masks

_MOMENTS = 32
_LEAST_KEYFRAMES = 12  # with these, no other frame need be decoded


def set_masks(rgb: Footage, ir: Footage) -> None:
    """Find each camera's `mask`. The clocks are not aligned yet, so moments are equal shares of the two files."""
    rgb_frames, ir_frames = _spread_frames(rgb), _spread_frames(ir)

    def read(moments: Sequence[int]) -> Iterator[tuple[Pixels, Pixels]]:
        thermal = {index: ir.thermal(frame) for index, frame in ir.read(np.unique(ir_frames[moments]).tolist())}
        partners = dict(zip(rgb_frames[moments].tolist(), ir_frames[moments].tolist(), strict=True))
        for index, frame in rgb.read(sorted(partners)):
            if partners[index] in thermal:
                yield frame.rgb(), thermal[partners[index]]

    masks = find_masks(read, _MOMENTS)
    if masks and (masks.rgb.size_wh, masks.ir.size_wh) == (rgb.size_wh, ir.size_wh):
        rgb.mask, ir.mask = masks


def _spread_frames(footage: Footage) -> Indices:
    frames = footage.keyframes if len(footage.keyframes) >= _LEAST_KEYFRAMES else np.arange(len(footage))
    return frames[nearest_in(frames.astype(float), (np.arange(_MOMENTS) + 0.5) * len(footage) / _MOMENTS)]
