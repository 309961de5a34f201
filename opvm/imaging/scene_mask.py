"""Which pixels of a camera's images show the scene, and which are borders or on-screen graphics."""

from dataclasses import dataclass, field
from enum import IntFlag

import cv2
import numpy as np

from opvm.arrays import Bounds, Pixels, Size


class Graphic(IntFlag):
    """The bits of `SceneMask.graphics`. No pixel that has one counts as evidence."""

    FIXED = 1  # an edge that stays put; it may also be a horizon or a landing leg, so it is never painted out
    STROKE = 2  # a crosshair or a fixed letter
    TEXT = 4  # where letters change, with the scene between them
    SOLID = 8  # a logo or a colour bar


@dataclass(frozen=True, eq=False)
class SceneMask:
    size_wh: Size
    bounds: Bounds  # of the scene, inside any border
    graphics: Pixels | None = None  # uint8 `Graphic` bits over the whole image, at a reduced size
    _valid: dict[Size, Pixels] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def whole(cls, size_wh: Size) -> "SceneMask":
        return cls(size_wh, (0, 0, *size_wh))

    @property
    def has_border(self) -> bool:
        return self.bounds != (0, 0, *self.size_wh)

    @property
    def is_whole(self) -> bool:
        return self.graphics is None and not self.has_border

    def bounds_at(self, size_wh: Size) -> Bounds:
        """The bounds in a resized copy of the image, rounded inwards."""
        scaled = np.multiply(self.bounds, size_wh * 2) / (self.size_wh * 2)
        (left, top), (right, bottom) = np.ceil(scaled[:2]).astype(int).tolist(), scaled[2:].astype(int).tolist()
        return left, top, right, bottom

    def valid(self, size_wh: Size) -> Pixels:
        """For a resized copy of the image: uint8, 255 on the scene, less two pixels all round for filters."""
        if size_wh not in self._valid:
            left, top, right, bottom = self.bounds_at(size_wh)
            valid = np.zeros(size_wh[::-1], np.uint8)
            valid[top:bottom, left:right] = 255
            if self.graphics is not None:
                valid[self.where(~Graphic(0), size_wh) > 0] = 0
            self._valid[size_wh] = cv2.erode(valid, np.ones((5, 5), np.uint8))
        return self._valid[size_wh]

    def where(self, kinds: Graphic, size_wh: Size) -> Pixels:
        """uint8, 255 at every pixel of a resized copy that one of these kinds touches."""
        if self.graphics is None:
            return np.zeros(size_wh[::-1], np.uint8)
        marked = np.where(self.graphics & int(kinds), np.uint8(255), np.uint8(0))
        method = cv2.INTER_AREA if size_wh[0] < marked.shape[1] else cv2.INTER_LINEAR
        return cv2.threshold(cv2.resize(marked, size_wh, interpolation=method), 15, 255, cv2.THRESH_BINARY)[1]

    def cropped(self, image: Pixels) -> Pixels:
        """The image, at any size, without its border."""
        left, top, right, bottom = self.bounds_at((image.shape[1], image.shape[0]))
        return image[top:bottom, left:right]
