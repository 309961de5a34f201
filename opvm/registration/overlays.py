"""Pictures that show a person how well two aligned images agree."""

from collections.abc import Callable

import cv2
import numpy as np

from opvm.arrays import Mask, Pixels

_SQUARES_ACROSS = 8
_EDGE_COLOUR = (0, 255, 255)
_EDGE_SHARE = 0.06


def checker(rgb: Pixels, ir: Pixels) -> Pixels:
    """Lines run unbroken from square to square where the two agree."""
    side = -(-max(ir.shape) // _SQUARES_ACROSS)
    rows, columns = np.arange(ir.shape[0])[:, None], np.arange(ir.shape[1])
    return np.where(((rows // side + columns // side) % 2 == 1)[..., None], ir[..., None], _brightened(rgb))


def edges(rgb: Pixels, ir: Pixels) -> Pixels:
    """The thermal picture's clearest edges, drawn on the visible one."""
    picture = cv2.convertScaleAbs(_brightened(rgb), alpha=0.8)
    picture[thermal_edges(ir)] = _EDGE_COLOUR
    return picture


def blend(rgb: Pixels, ir: Pixels) -> Pixels:
    heat = cv2.cvtColor(cv2.applyColorMap(ir, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(_brightened(rgb), 0.5, heat, 0.5, 0)


OVERLAYS: dict[str, Callable[[Pixels, Pixels], Pixels]] = {"checker": checker, "edges": edges, "blend": blend}


def thermal_edges(ir: Pixels) -> Mask:
    smooth = cv2.GaussianBlur(ir.astype(np.float32), (0, 0), max(max(ir.shape) / 640, 1))
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, *order, scale=16).astype(np.int16) for order in ((1, 0), (0, 1)))
    strong = max(float(np.quantile(np.hypot(dx[::3, ::3], dy[::3, ::3]), 1 - _EDGE_SHARE)), 64)
    return np.asarray(cv2.Canny(dx, dy, strong / 2, strong, L2gradient=True) > 0)


def _brightened(rgb: Pixels) -> Pixels:
    """A night picture is lifted until something shows."""
    bright = float(np.quantile(rgb[::8, ::8], 0.9))
    return rgb if bright > 100 else cv2.convertScaleAbs(rgb, alpha=min(140 / (bright + 1), 8))
