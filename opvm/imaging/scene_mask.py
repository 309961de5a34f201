"""Which pixels of a camera's images show the scene, and which are borders or on-screen graphics."""

from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from opvm.arrays import Bounds, Mask, Pixels, Size
from opvm.imaging.stretch import levels_of, stretch

_INK_LEVELS = 15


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
    ink: int = 255  # the grey level of its letters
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

    def has(self, kinds: Graphic) -> bool:
        return self.graphics is not None and bool((self.graphics & int(kinds)).any())

    def resized(self, size_wh: Size) -> "SceneMask":
        return self if size_wh == self.size_wh else replace(self, size_wh=size_wh, bounds=self.bounds_at(size_wh))

    def within(self, bounds: Bounds) -> "SceneMask":
        """With an image's own border too. Where the two differ by a pixel or so, they are the same border."""
        inwards = np.subtract(bounds, self.bounds) * (1, 1, -1, -1) > 2
        left, top, right, bottom = np.where(inwards, bounds, self.bounds).tolist()
        return replace(self, bounds=(left, top, right, bottom)) if inwards.any() else self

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

    @cached_property
    def solids(self) -> list[Bounds]:
        """The boxes of logos and colour bars, with room for the halo that compression gives them."""
        if not self.has(Graphic.SOLID):
            return []
        solid = cv2.dilate(self.where(Graphic.SOLID, self.size_wh), np.ones((5, 5), np.uint8))
        stats = cv2.connectedComponentsWithStats(solid)[2]
        return [(x, y, x + width, y + height) for x, y, width, height, _ in stats[1:].tolist()]

    def painted_out(self, image: Pixels) -> Pixels:
        """The image at any size, with thin strokes and letters filled from their surroundings.

        It is RGB, grey, or measured values.
        """
        if self.graphics is None or not self.has(Graphic.STROKE | Graphic.TEXT):
            return image
        size = image.shape[1], image.shape[0]
        scale = max(round(size[0] / self.graphics.shape[1]), 1)
        strokes, text = self.where(Graphic.STROKE, size), self.where(Graphic.TEXT, size)
        grey = brightness(image)
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(text)[2][1:].tolist():
            zone = np.s_[y : y + height, x : x + width]
            strokes[zone] |= text[zone] * is_ink(grey[zone], self.ink, scale=scale)
        # Compression leaves a halo around each stroke, in which the text could still be read.
        strokes = cv2.dilate(strokes, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3 + 2 * scale,) * 2))
        return cv2.inpaint(image, strokes, 2, cv2.INPAINT_TELEA if image.dtype == np.uint8 else cv2.INPAINT_NS)

    def flattened(self, grey: Pixels) -> Pixels:
        """A small uint8 copy of the image, blurred over all that is not scene. It is for statistics, not for show."""
        if self.is_whole:
            return grey
        valid = self.valid((grey.shape[1], grey.shape[0]))
        weights = valid / np.float32(255)
        levels = grey * weights
        fill = np.full(grey.shape, cv2.mean(grey, valid)[0], np.float32)
        for side in (31, 9):
            fill = (cv2.blur(levels, (side, side)) + 0.02 * fill) / (cv2.blur(weights, (side, side)) + 0.02)
        return np.where(valid > 0, grey, cv2.convertScaleAbs(fill))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_valid": {}}


class Masks(NamedTuple):
    rgb: SceneMask
    ir: SceneMask


def brightness(image: Pixels) -> Pixels:
    """uint8 grey in which any bright ink is near white: RGB's largest channel, or measured values stretched."""
    if image.ndim == 3:
        red, green, blue = cv2.split(image)
        return cv2.max(cv2.max(red, green), blue)
    return image if image.dtype == np.uint8 else stretch(image, levels_of(image))


def ridges(grey: Pixels, scale: int = 1) -> tuple[Pixels, Pixels]:
    """By how many levels each pixel of a thin line lies above, and below, both its sides. Broad shapes give 0."""
    kernel = np.ones((6 * scale + 1,) * 2, np.uint8)
    return cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, kernel), cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, kernel)


def is_ink(grey: Pixels, ink: int, share: float = 0.35, scale: int = 1) -> Mask:
    """The pixels of thin lines that go at least this share of the way from their background to the ink's level."""
    above, below = ridges(grey, scale)
    found = np.zeros(grey.shape, bool)
    for contrast, is_on_the_way in ((above, grey <= ink + _INK_LEVELS), (below, grey >= ink - _INK_LEVELS)):
        rest = cv2.convertScaleAbs(grey, alpha=share / (1 - share), beta=-ink * share / (1 - share))
        found |= is_on_the_way & (contrast > _INK_LEVELS) & (contrast >= rest)
    return found
