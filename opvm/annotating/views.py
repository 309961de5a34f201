"""The one picture of a pair that an annotator draws on."""

import cv2
import numpy as np

from opvm.arrays import Pixels

# The thermal picture's share of red, green and blue. Unequal shares keep a dark coat on a warm body from cancelling.
_BY_DAY, _BY_NIGHT = np.array([0.55, 0.3, 0.1]), np.array([0.9, 0.8, 0.65])
_DARK, _LIT = 20, 90  # median grey levels
_MOST_GAIN = 3


def thermal_leads(rgb: Pixels) -> bool:
    """Whether boxes drawn on the blend follow the thermal picture more than this visible one."""
    return _level(rgb) < (_DARK + _LIT) / 2


def blend(rgb: Pixels, ir: Pixels) -> Pixels:
    """Warm things glow orange in the visible picture. The darker that is, the more the thermal one takes over."""
    level = _level(rgb)
    shares = _BY_NIGHT + (_BY_DAY - _BY_NIGHT) * np.clip((level - _DARK) / (_LIT - _DARK), 0, 1)
    gain = np.clip(_LIT / max(level, 1), 1, _MOST_GAIN)
    brightened = cv2.convertScaleAbs(rgb, alpha=float(gain))
    channels = zip(cv2.split(brightened), shares.tolist(), strict=True)
    return cv2.merge([cv2.addWeighted(channel, 1 - share, ir, share, 0) for channel, share in channels])


def _level(rgb: Pixels) -> float:
    return float(np.median(rgb[::8, ::8, 1]))
