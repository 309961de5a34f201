"""The town as a map in one spectrum. Both spectra share one grid: texel k is centred k * texel_m from home."""

from functools import lru_cache

import cv2
import numpy as np

from opvm.arrays import Floats, Pixels
from opvm.simulation.shapes import Area, Ink, Shape, paint
from opvm.simulation.town import Town

LEVELS_PER_KELVIN = 4  # a thermal map's 8 bits span 0 to 64 degrees Celsius
_MARGIN_TEXELS = 4
_TILES_KEPT = 24
_GRAIN_M = (7.0, 2.4, 0.8, 0.28, 0.1)


class Ground:
    def __init__(self, town: Town, texel_m: float, *, thermal: bool, blur_texels: float = 0.0) -> None:
        self._town, self._texel_m, self._thermal, self._blur_texels = town, texel_m, thermal, blur_texels
        self._channels = () if thermal else (3,)
        self._tile = lru_cache(_TILES_KEPT)(self._paint_tile)

    def map_of(self, area: Area, time_s: float) -> tuple[Pixels, Floats]:
        """An 8-bit map that covers the area, with whoever is on the move, and the homography from metres to it."""
        first, last = self._texels(area.inset(-_MARGIN_TEXELS * self._texel_m))
        sheet = np.empty((*(last - first)[::-1], *self._channels), np.uint8)
        for index in self._town.blocks_in(area.inset(-(_MARGIN_TEXELS + 1) * self._texel_m)):
            tile_first, tile_last = self._texels(self._town.block(*index).area)
            low, high = np.maximum(first, tile_first), np.minimum(last, tile_last)
            if np.all(low < high):
                sheet[_window(low - first, high - first)] = self._tile(*index)[
                    _window(low - tile_first, high - tile_first)
                ]
        for actor in self._town.moving_in(area, time_s):
            origin = first - np.array(actor.centre) / self._texel_m
            paint(sheet, actor.shapes_about_centre(), self._ink, origin, self._texel_m)
        scale = 1 / self._texel_m
        return sheet, np.array([[scale, 0, -first[0]], [0, scale, -first[1]], [0, 0, 1]])

    def _texels(self, area: Area) -> Pixels:
        return np.array([round(edge / self._texel_m) for edge in area]).reshape(2, 2)

    def _ink(self, shape: Shape) -> Ink:
        if self._thermal:
            return None if shape.celsius is None else (LEVELS_PER_KELVIN * shape.celsius,)
        return shape.colour

    def _paint_tile(self, column: int, row: int) -> Pixels:
        block = self._town.block(column, row)
        first, last = self._texels(block.area)
        size = (last - first + 2 * _MARGIN_TEXELS)[::-1]
        tile, grain = np.zeros((*size, *self._channels), np.uint8), np.zeros(size, np.uint8)
        paint(tile, block.shapes, self._ink, first - _MARGIN_TEXELS, self._texel_m)
        paint(grain, block.shapes, _grain_ink, first - _MARGIN_TEXELS, self._texel_m)
        rng = np.random.default_rng([block.texture_seed, self._thermal])
        texture = self._texture(rng, *size) * grain * np.float32(1 / 255)
        if self._thermal:
            tile = cv2.add(tile, 3.2 * texture, dtype=cv2.CV_8U)
        else:
            # Red varies most, so that grass shades from lush to dry.
            gains = cv2.merge([1 + share * texture for share in (0.085, 0.066, 0.06)])
            tile = cv2.multiply(tile, gains, dtype=cv2.CV_8U)
        if self._blur_texels:
            tile = cv2.GaussianBlur(tile, (0, 0), self._blur_texels)
        return tile[_MARGIN_TEXELS:-_MARGIN_TEXELS, _MARGIN_TEXELS:-_MARGIN_TEXELS]

    def _texture(self, rng: np.random.Generator, rows: int, columns: int) -> Pixels:
        """Noise at every scale from patches of a lawn down to single tufts."""
        texture: Pixels = np.zeros((2, 2), np.float32)
        for grain_m in _GRAIN_M:
            shrink = min(1.0, self._texel_m / grain_m)
            size_wh = round(columns * shrink) + 1, round(rows * shrink) + 1
            texture = cv2.resize(texture, size_wh, interpolation=cv2.INTER_CUBIC)
            texture += (rng.random(texture.shape, np.float32) - 0.5) * (2.2 if grain_m > 0.5 else 3.2)
        return cv2.resize(texture, (columns, rows))


def _grain_ink(shape: Shape) -> Ink:
    return None if shape.grain is None else (255 * shape.grain,)


def _window(low: Pixels, high: Pixels) -> tuple[slice, slice]:
    return slice(low[1], high[1]), slice(low[0], high[0])
