"""What stands on the ground and stays there: trees and buildings."""

from collections.abc import Iterator

import cv2
import numpy as np

from opvm.arrays import Floats
from opvm.simulation.shapes import Area, Colour, Shape, blob, oval, placed, rectangle, shaded, strip

TO_SHADOW = np.array([0.42, 0.3])  # metres of shadow for a metre of height
_TO_SUN = -TO_SHADOW / np.hypot(*TO_SHADOW)
_LEAVES = [(58, 88, 44), (72, 98, 46), (46, 76, 48), (92, 104, 50)]
# A metal roof is bright to the eye and mirrors the cold sky; slate is dark and hot.
_ROOFS = [((164, 88, 64), 31.0), ((84, 86, 94), 36.0), ((128, 84, 66), 33.0), ((186, 190, 194), 13.0)]


def shadow(outline: Floats, height_m: float) -> Shape:
    """Only the visible camera sees shadows."""
    swept = np.vstack([outline, outline + height_m * TO_SHADOW])
    hull = cv2.convexHull((swept - swept[0]).astype(np.float32), returnPoints=False).ravel()
    return Shape(swept[hull], (8, 14, 30), None, opacity=0.45)


def tree(rng: np.random.Generator, centre: Floats, radius: float) -> Iterator[Shape]:
    leaves, celsius = _LEAVES[rng.integers(len(_LEAVES))], rng.uniform(15, 17.5)
    crown = blob(rng, centre, 1.15 * radius)
    yield shadow(crown, 1.2 * radius)
    yield Shape(crown, shaded(leaves, 0.62), celsius, 1.0)
    count = int(8 + 7 * radius)
    turn, reach = rng.uniform(0, 7, count), np.sqrt(np.linspace(0.62, 0.01, count))
    offsets = reach[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    gains = 1.15 + 0.42 * offsets @ _TO_SUN - 0.25 * reach + rng.normal(0, 0.09, count)
    for offset, gain, size, warmth in zip(
        offsets, gains, rng.uniform(0.16, 0.3, count), rng.normal(0, 0.7, count), strict=True
    ):
        yield Shape(oval(centre + radius * offset, radius * size), shaded(leaves, gain), celsius + warmth)


def house(rng: np.random.Generator, centre: Floats, length: float, width: float) -> Iterator[Shape]:
    """Under a hipped roof, each slope of which catches the sun differently."""
    (tiles, celsius), heading = _ROOFS[rng.integers(len(_ROOFS))], rng.integers(2) * np.pi / 2 + rng.normal(0, 0.1)
    eaves = placed(rectangle(0, 0, length, width), centre, heading)
    half_ridge = length / 2 - rng.uniform(0.1, 0.45) * width
    back, front = placed(np.array([[-half_ridge, 0], [half_ridge, 0]]), centre, heading)
    yield shadow(eaves, 4.0)
    for side, ridge in enumerate([[front, back], [front], [back, front], [back]]):
        first, second = eaves[side], eaves[(side + 1) % 4]
        outward = (first + second) / 2 - centre
        sun = float(outward @ _TO_SUN / np.hypot(*outward))
        yield Shape(np.array([first, second, *ridge]), shaded(tiles, 0.92 + 0.24 * sun), celsius + 2.5 * sun, 0.35)
    yield Shape(strip(back, front, 0.15), shaded(tiles, 1.2), None)
    chimney = placed(rectangle(rng.uniform(-2, 2), width / 5, 0.7, 0.7), centre, heading)
    yield shadow(chimney, 1.5)
    yield Shape(chimney, (150, 140, 130), rng.choice([24.0, 48.0]), 0.2)
    yield Shape(placed(rectangle(rng.uniform(-2, 2), -width / 4, 0.9, 1.2), centre, heading), (70, 92, 116), 17, 0.0)


def hall(rng: np.random.Generator, area: Area) -> Iterator[Shape]:
    """A flat roof with solar panels, vents, and patches where heat leaks out."""
    roof: Colour = shaded((176, 176, 170), rng.uniform(0.7, 1.15))
    celsius = rng.uniform(17, 23)
    yield shadow(area.outline, 5.0)
    yield Shape(area.outline, shaded(roof, 1.15), celsius + 4, 0.15)
    yield Shape(area.inset(0.4).outline, roof, celsius, 0.25)
    for _ in range(2):
        yield from warm_patch(blob(rng, area.inset(3).random_point(rng), rng.uniform(1.2, 2.5, 2)), celsius + 9)
    panels_end = area.south + rng.uniform(0.3, 0.6) * area.depth
    for y in np.arange(area.south + 2, panels_end, 2.5):
        length = rng.uniform(0.5, 1) * (area.width - 3)
        yield Shape(rectangle(area.west + 1.5 + length / 2, y, length, 1.6), (38, 52, 88), 35, 0.1)
        for x in np.arange(area.west + 2.6, area.west + 1.5 + length, 1.1):
            yield Shape(rectangle(x, y, 0.02, 1.6), (96, 108, 136), None)
    for _ in range(4):
        x, y = area._replace(south=panels_end).inset(1.6).random_point(rng)
        vent = rectangle(x, y, *rng.uniform(1, 1.8, 2))
        yield shadow(vent, 1.0)
        yield Shape(vent, (206, 208, 210), 15, 0.1)
        yield Shape(oval((x, y), 0.35), (70, 72, 76), rng.uniform(20, 46))


def warm_patch(outline: Floats, celsius: float) -> Iterator[Shape]:
    """Warmth with soft edges, which only the thermal camera sees."""
    centre = outline.mean(0)
    for scale in (1.0, 0.85, 0.7, 0.5):
        yield Shape(centre + scale * (outline - centre), None, celsius, opacity=0.2)
