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


@cache
def known_palettes() -> dict[str, Pixels]:
    """256 RGB colours by name."""
    ramp = np.arange(256, dtype=np.uint8)[None]
    tables = {name: cv2.applyColorMap(ramp, code)[0, :, ::-1] for name, code in _OPENCV.items()}
    x = np.linspace(0, 1, 256)
    formulas = {
        "blue-to-red": (4 * x - 2, 2 - np.abs(4 * x - 2), 2 - 4 * x),
        "rainbow": (np.abs(2 * x - 0.5), np.sin(np.pi * x), np.cos(np.pi * x / 2)),  # gnuplot's and Matplotlib's
    }
    for name, channels in formulas.items():
        tables[name] = (np.stack(channels, axis=1).clip(0, 1) * 255).round().astype(np.uint8)
    return tables
