"""Random changes to a pair. Both pictures are channels of one array, so they cannot get different geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import albumentations  # type: ignore[import-untyped]
import numpy as np

from opvm.arrays import Floats, Indices, Pixels
from opvm.detection.letterbox import PADDING
from opvm.detection.recipe import Augmentation

_LEAST_VISIBLE = 0.1  # of a box that the edge cuts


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
    whole = np.concatenate(boxes)
    cut = whole.clip(0, 2 * side)
    shows = _areas(cut) > _LEAST_VISIBLE * _areas(whole)
    return Scene(canvas, cut[shows], np.concatenate([tile.classes for tile in tiles])[shows])


class Augmenter:
    """Gives a square of `side` from the middle of a scene that is at least as large."""

    def __init__(self, settings: Augmentation, side: int) -> None:
        shift = round(settings.shift * side)
        zoom = 1 - settings.scale, 1 + settings.scale
        self._geometry = albumentations.Compose(
            [
                albumentations.Affine(zoom, translate_px=(-shift, shift), keep_ratio=True, fill=PADDING, p=1),
                albumentations.CenterCrop(side, side),
                albumentations.HorizontalFlip(p=settings.flip_horizontal),
                albumentations.VerticalFlip(p=settings.flip_vertical),
            ],
            albumentations.BboxParams(
                "pascal_voc", min_visibility=_LEAST_VISIBLE, clip=True, filter_invalid_bboxes=True
            ),
        )
        value, saturation = ((1 - reach, 1 + reach) for reach in (settings.value, settings.saturation))
        self._colour = albumentations.ColorJitter(value, (1, 1), saturation, (-settings.hue, settings.hue), p=1)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        _seed(rng, self._colour, *self._geometry.transforms)
        moved = self._geometry(image=scene.pixels, bboxes=np.column_stack([scene.xyxy, scene.classes]))
        pixels, boxes = np.array(moved["image"], order="C"), np.reshape(moved["bboxes"], (-1, 5))
        pixels[..., :3] = self._colour(image=np.ascontiguousarray(pixels[..., :3]))["image"]
        return Scene(pixels, boxes[:, :4], boxes[:, 4].astype(np.int64))


def _seed(rng: np.random.Generator, *transforms: albumentations.BasicTransform) -> None:
    """One seed each. Compose would give all the same one, and the two flips would then always come together."""
    for transform in transforms:
        transform.set_random_seed(int(rng.integers(2**63)))


def _areas(xyxy: Floats) -> Floats:
    areas: Floats = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    return areas
