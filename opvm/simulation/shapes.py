"""Flat shapes on the ground, each with a colour and a temperature of its own, and how they are painted."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from opvm.arrays import Floats, Pixels

Colour = tuple[float, float, float]
Ink = tuple[float, ...] | None

_SUBPIXEL_BITS = 6
_TURN = np.linspace(0, 2 * np.pi, 14, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


class Shape(NamedTuple):
    """A polygon in metres. A camera does not see a shape that has None for its spectrum."""

    outline: Floats
    colour: Colour | None
    celsius: float | None
    grain: float | None = None  # how rough the surface is, 0..1; None leaves it as it was
    opacity: float = 1.0


class Area(NamedTuple):
    """An upright rectangle in metres."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def around(cls, points: Floats) -> "Area":
        return cls(*points.min(0).tolist(), *points.max(0).tolist())

    @property
    def width(self) -> float:
        return self.east - self.west

    @property
    def depth(self) -> float:
        return self.north - self.south

    @property
    def centre(self) -> Floats:
        return np.array([(self.west + self.east) / 2, (self.south + self.north) / 2])

    @property
    def outline(self) -> Floats:
        west, south, east, north = self
        return np.array([[west, south], [east, south], [east, north], [west, north]], float)

    def inset(self, metres: float) -> "Area":
        return Area(self.west + metres, self.south + metres, self.east - metres, self.north - metres)

    def random_point(self, rng: np.random.Generator) -> Floats:
        return np.array([self.west + rng.random() * self.width, self.south + rng.random() * self.depth])


def rectangle(x: float, y: float, width: float, depth: float) -> Floats:
    """Centred on x, y."""
    return Area(x - width / 2, y - depth / 2, x + width / 2, y + depth / 2).outline


def oval(centre: ArrayLike, radii: ArrayLike) -> Floats:
    outline: Floats = _CIRCLE * np.asarray(radii) + np.asarray(centre)
    return outline


def blob(rng: np.random.Generator, centre: ArrayLike, radii: ArrayLike) -> Floats:
    """A rounded, irregular outline that stays within the radii."""
    turn, waves = np.linspace(0, 2 * np.pi, 40, endpoint=False)[:, None], np.arange(2, 6)
    reach = 0.8 + (0.15 / waves * np.sin(waves * turn + rng.uniform(0, 7, 4))).sum(1, keepdims=True)
    outline: Floats = reach * np.hstack([np.cos(turn), np.sin(turn)]) * np.asarray(radii) + np.asarray(centre)
    return outline


def strip(start: Floats, end: Floats, width: float) -> Floats:
    along = end - start
    side = np.array([-along[1], along[0]]) * width / 2 / np.hypot(*along)
    return np.array([start - side, end - side, end + side, start + side])


def placed(outline: Floats, centre: ArrayLike, heading_rad: float) -> Floats:
    """An outline drawn about the origin, facing east, turned anticlockwise and moved."""
    cos, sin = np.cos(heading_rad), np.sin(heading_rad)
    moved: Floats = outline @ np.array([[cos, sin], [-sin, cos]]) + np.asarray(centre)
    return moved


def shaded(colour: Colour, gain: float) -> Colour:
    return colour[0] * gain, colour[1] * gain, colour[2] * gain


def paint(
    canvas: Pixels, shapes: Iterable[Shape], ink_of: Callable[[Shape], Ink], origin: ArrayLike, texel_m: float
) -> None:
    """Paints in order on an 8-bit canvas, whose first texel is number `origin` of the ground's grid."""
    first = np.asarray(origin)
    for shape in shapes:
        if (ink := ink_of(shape)) is None:
            continue
        corners = np.rint((shape.outline / texel_m - first) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        if shape.opacity == 1:
            cv2.fillPoly(canvas, [corners], ink, cv2.LINE_AA, _SUBPIXEL_BITS)
            continue
        x, y, width, height = (value >> _SUBPIXEL_BITS for value in cv2.boundingRect(corners))
        part = canvas[max(y - 2, 0) : max(y + height + 4, 0), max(x - 2, 0) : max(x + width + 4, 0)]
        if part.size:
            covered = part.copy()
            corners -= np.array([max(x - 2, 0), max(y - 2, 0)], np.int32) << _SUBPIXEL_BITS
            cv2.fillPoly(covered, [corners], ink, cv2.LINE_AA, _SUBPIXEL_BITS)
            part[:] = cv2.addWeighted(covered, shape.opacity, part, 1 - shape.opacity, 0)
