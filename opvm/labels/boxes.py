"""The one box type."""

from typing import NamedTuple


class Box(NamedTuple):
    """An upright box, as fractions of the image's width and height."""

    label: str
    cx: float
    cy: float
    w: float
    h: float
