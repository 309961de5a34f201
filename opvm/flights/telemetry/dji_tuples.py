"""DJI's dialects with a cue a second and the position in a tuple: `GPS (-58.85, -34.23, 15), H 85.80m`."""

import numpy as np

from opvm.arrays import Floats, Mask
from opvm.flights.telemetry.cue_fields import NUMBER, WHOLE_NUMBER, Cues, first_known
from opvm.flights.telemetry.track import METRES_PER_FOOT, Columns

_PAIR = rf" *\( *{NUMBER} *, *{NUMBER} *[,)]"
_ANGLES = rf" *\( *{NUMBER}[^,\d]*, *{NUMBER}[^,\d]*, *{WHOLE_NUMBER}"
_METRES_PER_DEGREE = 111_195
_POSITION_STEP_M = 16  # between positions written with four decimals


def parse(cues: Cues) -> Columns:
    position = first_known(cues.numbers("GPS", _PAIR), cues.numbers("RTK", _PAIR))
    lat, lon = np.where(_latitude_is_first(cues, position), position, position[::-1])
    gimbal_pitch, gimbal_roll, gimbal_yaw = cues.numbers("G.PRY", _ANGLES)
    return {
        "lat": lat,
        "lon": lon,
        # The tuple's third value is no height: it is the satellite count, or always zero.
        "height_m": first_known(*(_metres(cues, key) for key in ("BAROMETER", "Hb", ", H "))),
        "gimbal_yaw": gimbal_yaw,
        "gimbal_pitch": gimbal_pitch,
        "gimbal_roll": gimbal_roll,
        "yaw": cues.numbers("F.PRY", _ANGLES)[2],
        "zoom": cues.numbers("DZOOM", r"[ :]*" + WHOLE_NUMBER)[0],
    }


def _metres(cues: Cues, key: str) -> Floats:
    # This can be the last thing in a file; once it has a decimal, no cut can have changed it much.
    feet, metres = cues.numbers(key, rf"[ :(]*(?:{NUMBER} ?ft|([-+]?\d{{1,9}}(?:\.\d{{1,9}}|(?=[^\d.]))))")
    return first_known(metres, feet * METRES_PER_FOOT)


def _latitude_is_first(cues: Cues, position: Floats) -> Mask | bool:
    """Dialects differ. What the numbers prove goes before the habit of the dialect."""
    first_is_beyond, second_is_beyond = (bool(np.any(np.abs(values) > 90)) for values in position)
    if first_is_beyond != second_is_beyond:
        return second_is_beyond
    home, distance_m = cues.numbers("HOME", _PAIR), _metres(cues, ", D ")
    if np.any(usable := np.isfinite(distance_m + position[0] + home[0]) & (position[0] != 0) & (home[0] != 0)):
        lat_first, lon_first = (
            np.mean(np.abs(_distance_m(position[order], home[order]) - distance_m)[usable])
            for order in ([0, 1], [1, 0])
        )
        if abs(lat_first - lon_first) > _POSITION_STEP_M + min(lat_first, lon_first):
            return bool(lat_first < lon_first)
    return cues.have(r"GPS *\([^()]{0,80}\dM\)")


def _distance_m(lat_lon: Floats, other: Floats) -> Floats:
    north, east = lat_lon - other
    metres: Floats = _METRES_PER_DEGREE * np.hypot(north, east * np.cos(np.radians(other[0])))
    return metres
