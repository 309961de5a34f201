"""Autel's subtitles: `GPS(W: 97.109543, N: 32.593742, 174.21m)`. Their attitudes are written as in DJI's tuples."""

import re

import numpy as np

from opvm.flights.telemetry.cue_fields import NUMBER, WHOLE_NUMBER, Cues
from opvm.flights.telemetry.track import METRES_PER_FOOT, Columns

_COORDINATE = r" *([NSEW]) *: *(-?)(\d{1,3})\.(-?)(\d{1,20}) *"
_POSITION = re.compile(rf"GPS *\({_COORDINATE},{_COORDINATE}(?:, *{NUMBER} *+(m|ft)? *)?\)")


def parse(cues: Cues) -> Columns:
    lat, lon, altitude_m = np.array([_position(text) for text in cues.texts]).T
    # The tuple's altitude has no stated datum; only ReH is known to be above take-off.
    return {
        "lat": lat,
        "lon": lon,
        "altitude_m": altitude_m,
        "height_m": cues.numbers("ReH", r"[ :=(]*" + WHOLE_NUMBER)[0],
    }


def _position(text: str) -> tuple[float, float, float]:
    if not (match := _POSITION.search(text)):
        return np.nan, np.nan, np.nan
    degrees = {}
    for letter, sign, whole, stray_sign, fraction in (match.groups()[:5], match.groups()[5:10]):
        # Early firmware printed the four decimals as a signed whole number of their own: -117.-9605.
        size = float(f"{whole}.{fraction.zfill(4) if stray_sign else fraction}")
        degrees["lat" if letter in "NS" else "lon"] = -size if sign or stray_sign or letter in "SW" else size
    altitude_m = float(match[11] or "nan") * (METRES_PER_FOOT if match[12] == "ft" else 1)
    return degrees.get("lat", np.nan), degrees.get("lon", np.nan), altitude_m
