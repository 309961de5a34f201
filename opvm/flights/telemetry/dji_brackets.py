"""DJI's bracket dialects, normally a cue a frame: `[latitude: 47.7] [longitude: 14.1] [rel_alt: 69.9]`."""

import numpy as np

from opvm.arrays import Floats
from opvm.flights.telemetry.cue_fields import Cues, first_known
from opvm.flights.telemetry.track import Columns


def parse(cues: Cues) -> Columns:
    zoom = _unscaled(cues, "dzoom_ratio", 10_000)
    return {
        "lat": cues.number("latitude"),
        "lon": cues.number("longitude", "longtitude"),
        "height_m": cues.number("rel_alt"),
        # A plain altitude has no stated datum, so it cannot serve as a height.
        "altitude_m": cues.number("abs_alt", "altitude"),
        "gimbal_yaw": cues.number("gb_yaw"),
        "gimbal_pitch": cues.number("gb_pitch"),
        "gimbal_roll": cues.number("gb_roll"),
        "yaw": cues.number("drone_yaw", "Drone: Yaw"),
        "zoom": first_known(zoom, cues.number("dzoom")) if np.isnan(zoom).any() else zoom,
        "focal_mm": _unscaled(cues, "focal_len", 10),
    }


def _unscaled(cues: Cues, key: str, scale: int) -> Floats:
    """Older firmware writes 240 for 24.00; the scaled form is the one with no decimal point."""
    decimal, scaled = cues.numbers(key, r" *: *(?:(\d{1,9}\.\d{1,9})|(\d{1,9}))(?=[^\d.])")
    value = first_known(decimal, scaled / scale)
    return np.where(value > 0, value, np.nan)
