"""ArduPilot's onboard log, the .bin file."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from opvm.arrays import Floats
from opvm.errors import BadFileError
from opvm.flights.telemetry.autopilots import FIX_3D, decoding, gimbal_columns, no_position
from opvm.flights.telemetry.dataflash_records import RECORD_START, read_records
from opvm.flights.telemetry.series import interpolated
from opvm.flights.telemetry.track import Columns, Track, make_track

_TYPES = {"GPS", "POS", "ATT", "MNT"}
_HEIGHT_FIELDS = ("RelHomeAlt", "RelAlt", "RAlt")
_GPS_EPOCH_S = datetime(1980, 1, 6, tzinfo=UTC).timestamp()
_WEEK_S = 7 * 86400
# GPS time ran 15 s ahead of UTC from 2009, and a second more from each of these.
_LEAPS_S = [datetime(year, month, 1, tzinfo=UTC).timestamp() for year, month in ((2012, 7), (2015, 7), (2017, 1))]


def read(path: Path) -> Track:
    with decoding(path, "an ArduPilot log"):
        records = _records(path)
        gps, fused = records.get("GPS"), records.get("POS")
        if gps:
            for name in {"Lat", "Lng", "Alt"} & gps.keys():
                gps[name][gps["Status"] < FIX_3D] = np.nan
        if not (source := fused or gps):
            raise no_position(path, "POS or GPS")
        time_s = source["time_s"]
        columns = {"time_s": time_s, "lat": source["Lat"], "lon": source["Lng"], "altitude_m": source["Alt"]}
        heights = [
            (found["time_s"], found[name]) for found in (source, gps or {}) for name in _HEIGHT_FIELDS if name in found
        ]
        if heights:
            columns["height_m"] = interpolated(*heights[0], time_s)
        if gps:
            columns["clock"] = time_s + _boot_utc_s(gps)
        if body := records.get("ATT"):
            columns["yaw"] = interpolated(body["time_s"], body["Yaw"], time_s, angle=True)
        if (mount := records.get("MNT")) and "YawE" in mount:
            columns |= gimbal_columns(mount["time_s"], [mount["YawE"], mount["Pitch"], mount["Roll"]], time_s)
        return make_track(path, columns, clock_zone="utc")


def _records(path: Path) -> dict[str, Columns]:
    with path.open("rb") as file:
        if RECORD_START not in file.read(4096):
            raise BadFileError(path, "it is not an ArduPilot log", "Give the .bin file from the autopilot's card")
    records = read_records(path, _TYPES)
    for name, fields in records.items():
        if "I" in fields:  # the first receiver, and the first gimbal
            records[name] = {field: values[fields["I"] == 0] for field, values in fields.items()}
    records = {name: fields for name, fields in records.items() if any(map(len, fields.values()))}
    for fields in records.values():
        # In old logs GPS.TimeMS is the time of the week, and T the time since boot.
        fields["time_s"] = fields["TimeUS"] / 1e6 if "TimeUS" in fields else fields.get("T", fields["TimeMS"]) / 1e3
    return records


def _boot_utc_s(gps: Columns) -> float:
    week, week_ms = (gps["GWk"], gps["GMS"]) if "GWk" in gps else (gps["Week"], gps["TimeMS"])
    boots_s: Floats = (_GPS_EPOCH_S + week * _WEEK_S + week_ms / 1e3 - gps["time_s"])[
        (week > 0) & (gps["Status"] >= FIX_3D)
    ]
    if not len(boots_s):
        return np.nan
    boot_s = float(np.median(boots_s))
    return boot_s - 15 - sum(boot_s > leap_s for leap_s in _LEAPS_S)
