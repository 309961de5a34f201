"""The palettes that are known by their colours, each from cold to hot."""

from functools import cache

import cv2
import numpy as np

from opvm.arrays import Pixels

_OPENCV = {
    "inferno": cv2.COLORMAP_INFERNO,
    "magma": cv2.COLORMAP_MAGMA,
    "plasma": cv2.COLORMAP_PLASMA,
    "hot": cv2.COLORMAP_HOT,
    "jet": cv2.COLORMAP_JET,
    "turbo": cv2.COLORMAP_TURBO,
    "viridis": cv2.COLORMAP_VIRIDIS,
    "parula": cv2.COLORMAP_PARULA,
    "opencv-rainbow": cv2.COLORMAP_RAINBOW,
}
# Colours at even steps.
_STOPS = {
    "hue": "0000ff 00ffff 00ff00 ffff00 ff0000",
}


@cache
def known_palettes() -> dict[str, Pixels]:
    """256 RGB colours by name."""
    ramp = np.arange(256, dtype=np.uint8)[None]
    tables = {name: cv2.applyColorMap(ramp, code)[0, :, ::-1] for name, code in _OPENCV.items()}
    return tables | {name: blend(stops) for name, stops in _STOPS.items()}


def blend(stops: str) -> Pixels:
    """256 RGB colours that pass through the given hexadecimal ones at even steps."""
    colours = np.frombuffer(bytes.fromhex(stops), np.uint8).reshape(-1, 3)
    places = np.linspace(0, len(colours) - 1, 256)
    channels = [np.interp(places, np.arange(len(colours)), channel) for channel in colours.T]
    table: Pixels = np.stack(channels, axis=1).round().astype(np.uint8)
    return table
