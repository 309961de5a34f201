"""People and vehicles: the things that get boxes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from opvm.arrays import Floats
from opvm.simulation.shapes import Shape, oval, placed, rectangle, shaded
from opvm.simulation.structures import shadow

_PAINTS = [(232, 232, 228), (176, 180, 186), (36, 38, 44), (168, 38, 36), (44, 76, 140), (98, 102, 108), (214, 178, 60)]
_CLOTHES = [(206, 58, 48), (44, 84, 168), (236, 234, 226), (34, 36, 42), (236, 170, 40), (70, 124, 84)]
_GLASS = (30, 40, 52)
_CAR = np.array(
    [[0.5, -0.3], [0.5, 0.3], [0.44, 0.5], [-0.46, 0.5], [-0.5, 0.36], [-0.5, -0.36], [-0.46, -0.5], [0.44, -0.5]]
)


class Actor(NamedTuple):
    """A person or a vehicle at one moment."""

    label: Literal["pedestrian", "vehicle"]
    centre: tuple[float, float]
    heading_rad: float
    look: int  # any number; it picks the colour, the build and whether an engine is warm
    driving: bool = False
    stride: float = 1.0  # -1..1, how far the left foot is ahead

    @property
    def outline(self) -> Floats:
        """Its extent on the ground."""
        local = _CAR * self._car_size if self.label == "vehicle" else oval((0, 0), (0.52, 0.42))
        return placed(local, self.centre, self.heading_rad)

    def shapes_about_centre(self) -> list[Shape]:
        """As if it stood at home. From frame to frame only the place changes, so these are kept."""
        return _shapes_at_home(self._replace(centre=(0.0, 0.0), stride=round(3 * self.stride) / 3))

    def shapes(self) -> Iterator[Shape]:
        if self.label == "vehicle":
            yield shadow(self.outline, 1.2)
        else:
            yield shadow(oval(self.centre, 0.22), 2.4)
        for shape in self._vehicle() if self.label == "vehicle" else self._person():
            yield shape._replace(outline=placed(shape.outline, self.centre, self.heading_rad))

    @property
    def _is_van(self) -> bool:
        return self.look % 5 == 0

    @property
    def _car_size(self) -> Floats:
        return np.array([5.4, 2.0] if self._is_van else [4.0 + self.look % 4 * 0.2, 1.78])

    def _vehicle(self) -> Iterator[Shape]:
        colour, size = _PAINTS[self.look % len(_PAINTS)], self._car_size
        yield Shape(_CAR * size, shaded(colour, 0.88), 22, 0.0)
        if self.driving or self.look % 3 == 0:
            yield Shape(oval(size * (0.35, 0), size * (0.13, 0.38)), None, 38)
            yield Shape(oval(size * (0.35, 0), size * (0.08, 0.25)), None, 46)
        cabin, roof = ((0.17, 0.2), (-0.15, 0.66)) if self._is_van else ((-0.08, 0.6), (-0.11, 0.34))
        yield Shape(rectangle(cabin[0], 0, cabin[1], 0.8) * size, _GLASS, 18)
        yield Shape(rectangle(roof[0], 0, roof[1], 0.7) * size, colour, 13)

    def _person(self) -> Iterator[Shape]:
        for side in (1, -1):
            yield Shape(oval((0.22 * side * self.stride, 0.12 * side), (0.28, 0.1)), (40, 46, 66), 36)
        yield Shape(oval((0, 0), (0.24, 0.38)), _CLOTHES[self.look % len(_CLOTHES)], 38)
        yield Shape(oval((0.04, 0), 0.11), (84, 60, 44), 42)


@lru_cache(1024)
def _shapes_at_home(actor: Actor) -> list[Shape]:
    return list(actor.shapes())
