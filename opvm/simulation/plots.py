"""What a piece of land is used for. Each function lays one out within an area."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opvm.simulation.actors import Actor
from opvm.simulation.shapes import Area, Shape, blob, placed, rectangle, shaded, strip
from opvm.simulation.structures import hall, house, tree, warm_patch

Layout = Iterator[Shape | Actor]

GRASS = (104, 126, 68)
# Soil and crop, as colour and temperature: pale stubble is warm, and a dark, watered crop is cool.
_CROPS = [
    (((126, 100, 74), 29.0), ((78, 110, 54), 22.0)),
    (((176, 154, 98), 25.0), ((198, 178, 116), 27.0)),
    (((112, 88, 68), 24.0), ((134, 108, 84), 27.5)),
]


def plots(rng: np.random.Generator, areas: Sequence[Area]) -> Layout:
    """Puts each area to a different use."""
    uses: list[Callable[[np.random.Generator, Area], Layout]] = [_homes, _field, _grove, _pond, _car_park, _works]
    picked = rng.choice(len(uses), len(areas), replace=False, p=[0.38, 0.14, 0.14, 0.12, 0.11, 0.11])
    for use, area in zip(picked, areas, strict=True):
        yield from uses[use](rng, area)


def _homes(rng: np.random.Generator, area: Area) -> Layout:
    columns, rows = max(1, int(area.width / 14)), max(1, int(area.depth / 14))
    width, depth = area.width / columns, area.depth / rows
    for column, row in np.ndindex(columns, rows):
        west, south = area.west + column * width, area.south + row * depth
        garden = Area(west, south, west + width, south + depth).inset(0.2)
        yield Shape(garden.outline, (52, 78, 44), 16.5, 1.0)
        yield Shape(garden.inset(0.6).outline, shaded(GRASS, rng.uniform(0.88, 1.15)), rng.uniform(19, 23), 0.6)
        centre = garden.centre + rng.uniform(-1, 0.5, 2)
        yield Shape(strip(centre, np.array([centre[0], south]), rng.uniform(1.2, 3)), (182, 174, 160), 26, 0.25)
        length = min(width, depth, 16) * rng.uniform(0.6, 0.72)
        yield from house(rng, centre, length, length * rng.uniform(0.65, 0.85))
        for corner in rng.permutation(garden.inset(1.8).outline)[:2]:
            yield from tree(rng, corner, rng.uniform(1, 2.1))


def _field(rng: np.random.Generator, area: Area) -> Layout:
    soil, crop = _CROPS[rng.integers(len(_CROPS))]
    yield Shape(area.outline, *soil, 0.7)
    heading = 0 if area.width > area.depth else np.pi / 2
    length, breadth = max(area.width, area.depth) - 1, min(area.width, area.depth)
    across = 0.7 - breadth / 2
    while across < breadth / 2 - 0.5:
        row = rectangle(rng.normal(0, 0.15), across, length - rng.uniform(0, 1), rng.uniform(0.25, 0.5))
        yield Shape(placed(row, area.centre, heading), shaded(crop[0], rng.normal(1, 0.04)), crop[1], 0.9)
        across += rng.uniform(0.8, 1.2)
    for _ in range(2):
        yield from warm_patch(blob(rng, area.inset(4).random_point(rng), rng.uniform(2, 4, 2)), 17)  # damp soil


def _grove(rng: np.random.Generator, area: Area) -> Layout:
    for _ in range(3):
        bare = blob(rng, area.inset(3).random_point(rng), rng.uniform(1.5, 3.5, 2))
        yield Shape(bare, (150, 136, 96), 28, opacity=0.55)
    for _ in range(int(area.width * area.depth / 48)):
        yield from tree(rng, area.inset(2.8).random_point(rng), rng.uniform(1.5, 3.2))


def _pond(rng: np.random.Generator, area: Area) -> Layout:
    shore = blob(rng, (0, 0), (area.width / 2, area.depth / 2))
    yield Shape(area.centre + shore, (164, 150, 112), 26, 0.6)
    yield Shape(area.centre + 0.9 * shore, (86, 108, 92), 14, 0.1)
    for scale in (0.82, 0.74, 0.64, 0.5):
        yield Shape(area.centre + scale * shore, (40, 72, 88), 12, opacity=0.35)
    for corner in rng.permutation(area.inset(2.4).outline)[:3]:
        yield from tree(rng, corner, rng.uniform(1.6, 2.7))


def _car_park(rng: np.random.Generator, area: Area) -> Layout:
    yield Shape(area.outline, (168, 166, 158), 25, 0.2)
    yield Shape(area.inset(0.3).outline, shaded((92, 93, 97), rng.uniform(0.9, 1.2)), 30, 0.25)
    for y in np.arange(area.south + 3.2, area.north - 3, 10.5):
        for x in np.arange(area.west + 1, area.east - 3, 2.7):
            yield Shape(rectangle(x, y, 0.06, 5), (214, 214, 206), None)
            use = rng.random()
            if use < 0.4:
                heading = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.04)
                yield Actor("vehicle", (x + 1.35, y + rng.normal(0, 0.15)), heading, int(rng.integers(9999)))
            elif use < 0.55:
                yield from warm_patch(rectangle(x + 1.35, y, 2, 4.4), 25)  # the cool print of a car that has left


def _works(rng: np.random.Generator, area: Area) -> Layout:
    yield Shape(area.outline, (158, 154, 144), 27, 0.35)
    yield from hall(rng, area.inset(1.2)._replace(east=area.east - 2.5, north=area.north - 2.2))
