"""Random changes to a pair. Both pictures are channels of one array, so they cannot get different geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from opvm.arrays import Floats, Indices, Pixels
from opvm.detection.letterbox import PADDING
from opvm.detection.recipe import Augmentation

_LEAST_VISIBLE = 0.1  # of a box that the edge cuts
_LUMA = np.array([0.299, 0.587, 0.114])


class Scene(NamedTuple):
    pixels: Pixels  # (height, width, 4) uint8: red, green, blue, thermal
    xyxy: Floats
    classes: Indices


def mosaic(tiles: Sequence[Scene], side: int, rng: np.random.Generator) -> Scene:
    """Four scenes that meet at a random point of a square twice as wide as the input."""
    canvas = np.full((2 * side, 2 * side, 4), PADDING, np.uint8)
    meeting = rng.integers(side // 2, 3 * side // 2, 2, endpoint=True)
    boxes = []
    for tile, is_before in zip(tiles, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        size_wh = np.array(tile.pixels.shape[1::-1])
        x, y = corner = meeting - size_wh * is_before
        left, top, right, bottom = np.clip([*corner, *(corner + size_wh)], 0, 2 * side)
        canvas[top:bottom, left:right] = tile.pixels[top - y : bottom - y, left - x : right - x]
        boxes.append(tile.xyxy + np.tile(corner, 2))
    return _cut(Scene(canvas, np.concatenate(boxes), np.concatenate([tile.classes for tile in tiles])))


def augmented(scene: Scene, settings: Augmentation, side: int, rng: np.random.Generator) -> Scene:
    """A square of `side` from about the middle of a scene. Its zoom, shift and flips are one resampling."""
    flips = np.where(rng.random(2) < (settings.flip_horizontal, settings.flip_vertical), -1, 1)
    scales = flips * rng.uniform(1 - settings.scale, 1 + settings.scale)
    middle = side / 2 + np.rint(side * rng.uniform(-settings.shift, settings.shift, 2))
    shifts = middle - scales * scene.pixels.shape[1::-1] / 2
    # Boxes count from the outer corner, and OpenCV from the first pixel's centre.
    matrix = np.column_stack([np.diag(scales), shifts + (scales - 1) / 2])
    pixels = cv2.warpAffine(scene.pixels, matrix, (side, side), borderValue=(PADDING,) * 4)
    corners = scene.xyxy.reshape(-1, 2, 2) * scales + shifts
    return _cut(
        Scene(cv2.transform(pixels, _colours(settings, rng)), np.sort(corners, 1).reshape(-1, 4), scene.classes)
    )


def _colours(settings: Augmentation, rng: np.random.Generator) -> Floats:
    """One matrix that turns hues around the axis of greys, scales saturation and value, and keeps the thermal level."""
    hue, saturation, value = rng.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.value)
    turning = cv2.Rodrigues(np.full(3, 2 * np.pi * hue / np.sqrt(3)))[0]
    matrix = np.eye(4)
    matrix[:3, :3] = (1 + value) * ((1 + saturation) * np.eye(3) - saturation * _LUMA) @ turning
    return matrix


def _cut(scene: Scene) -> Scene:
    """With its boxes cut to its square, and without those of which too little is left."""
    cut = scene.xyxy.clip(0, len(scene.pixels))
    shows = _areas(cut) > _LEAST_VISIBLE * _areas(scene.xyxy)
    return Scene(scene.pixels, cut[shows], scene.classes[shows])


def _areas(xyxy: Floats) -> Floats:
    areas: Floats = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    return areas
