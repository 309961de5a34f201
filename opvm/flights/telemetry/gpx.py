"""GPX tracks. They give an elevation but no take-off point, so the height stays unknown."""

from datetime import UTC
from pathlib import Path

import gpxpy
import numpy as np
from gpxpy.gpx import GPXException

from opvm.errors import BadFileError
from opvm.flights.telemetry.track import Track, make_track
from opvm.spreadsheets import read_text


def read(path: Path) -> Track:
    try:
        points = [
            (
                point.time.replace(tzinfo=point.time.tzinfo or UTC).timestamp(),
                point.latitude,
                point.longitude,
                point.elevation,
            )
            for point in gpxpy.parse(read_text(path)).walk(only_points=True)
            if point.time
        ]
    except (GPXException, ValueError) as error:
        raise BadFileError(path, f"it is not valid GPX ({error})", "Export the track again") from error
    if not points:
        raise BadFileError(path, "it has no track points with a time", "Export the recorded track, with its times")
    clock_s, lat, lon, altitude_m = np.array(points, float).T
    columns = {"time_s": clock_s, "clock": clock_s, "lat": lat, "lon": lon, "altitude_m": altitude_m}
    return make_track(path, columns, clock_zone="utc")
