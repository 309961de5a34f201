"""Turning a thermal picture in false colour back into grey, with hot bright."""

import cv2

from opvm.arrays import Pixels


class Palette:
    def __init__(self, name: str) -> None:
        self.name = name

    def to_grey(self, rgb: Pixels) -> Pixels:
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def find_palette(*frames: Pixels) -> Palette:
    return Palette("grey")
