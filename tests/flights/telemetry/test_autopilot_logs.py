import struct
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from opvm.errors import BadFileError
from opvm.flights.telemetry import read_track

pytest.importorskip("pyulog")
mavlink = pytest.importorskip("pymavlink.dialects.v20.common")

UTC_S = 1_714_979_289  # 2024-05-06 07:08:09
GPS_WEEK, GPS_MS = 2313, 112_107_000  # the same moment, which GPS time calls 07:08:27


def quaternion(yaw, pitch, roll):
    return np.roll(Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_quat(), 1).tolist()


def ulog(**topics):
    """Each topic is its fields, and its rows at 10 s, 11 s and so on after boot."""

    def record(kind, payload):
        return struct.pack("<Hc", len(payload), kind) + payload

    codes = {"double": "d", "float[4]": "4f", "uint64_t": "Q", "int32_t": "i"}
    log = b"ULog\x01\x12\x35\x01" + bytes(8)
    for name, (fields, _) in topics.items():
        log += record(b"F", f"{name}:uint64_t timestamp;{fields};".encode())
    for number, (name, (fields, rows)) in enumerate(topics.items()):
        log += record(b"A", struct.pack("<BH", 0, number) + name.encode())
        layout = "<HQ" + "".join(codes[field.split()[0]] for field in fields.split(";"))
        log += b"".join(record(b"D", struct.pack(layout, number, (10 + n) * 10**6, *row)) for n, row in enumerate(rows))
    return log


def dataflash(**types):
    """Each type is its format, its fields, and its rows."""
    log = b""
    for number, (name, (codes, fields, rows)) in enumerate(types.items(), 1):
        layout = "<" + codes.replace("L", "i")
        header = number, 3 + struct.calcsize(layout), name.encode(), codes.encode(), fields.encode()
        log += b"\xa3\x95\x80" + struct.pack("<BB4s16s64s", *header)
        log += b"".join(bytes([0xA3, 0x95, number]) + struct.pack(layout, *row) for row in rows)
    return log


def tlog(*timed_messages, version=2):
    link = mavlink.MAVLink(None, srcSystem=1)
    return b"".join(
        struct.pack(">Q", int(seconds * 1e6)) + message.pack(link, force_mavlink1=version == 1)
        for seconds, message in timed_messages
    )


def position(boot_s, lat=475_000_000, lon=85_000_000):
    return mavlink.MAVLink_global_position_int_message(boot_s * 1000, lat, lon, 530_000, 30_000, 0, 0, 0, 27_000)


NEW_GPS = (
    "double latitude_deg;double longitude_deg;double altitude_msl_m;uint64_t time_utc_usec;int32_t fix_type",
    [(47.5, 8.5, 500, (UTC_S - 1) * 10**6, 3), (47.5, 8.5, 530, UTC_S * 10**6, 3)],
)
OLD_GPS = (
    "int32_t lat;int32_t lon;int32_t alt;uint64_t time_utc_usec;int32_t fix_type",
    [(475_000_000, 85_000_000, 500_000, 0, 3), (475_000_000, 85_000_000, 530_000, UTC_S * 10**6, 3)],
)
BODY = "float[4] q", [quaternion(-90, 8, 3)] * 2
LANDED = "int32_t landed", [(1,), (0,)]
GIMBAL = {"gimbal_yaw": -80, "gimbal_pitch": -45, "gimbal_roll": 0}
LOGS = {
    "PX4 with a home point and a gimbal that follows the heading": (
        "ulg",
        ulog(
            sensor_gps=NEW_GPS,
            vehicle_global_position=("double lat;double lon;double alt", [(47.5, 8.5, 520), (47.5, 8.5, 530)]),
            home_position=("double alt;int32_t valid_alt", [(500, 1)]),
            vehicle_attitude=BODY,
            gimbal_device_attitude_status=("int32_t device_flags;float[4] q", [(0, *quaternion(10, -45, 0))] * 2),
        ),
        GIMBAL,
    ),
    "PX4 with only GPS, and a locked gimbal straight down": (
        "ulg",
        ulog(
            vehicle_gps_position=NEW_GPS,
            vehicle_land_detected=LANDED,
            vehicle_attitude=BODY,
            gimbal_device_attitude_status=("int32_t device_flags;float[4] q", [(16, *quaternion(10, -90, 0))] * 2),
        ),
        {"gimbal_yaw": 10, "gimbal_pitch": -90, "gimbal_roll": 0},
    ),
    "older PX4, whose airframe is not the camera": (
        "ulg",
        ulog(vehicle_gps_position=OLD_GPS, vehicle_land_detected=LANDED, vehicle_attitude=BODY),
        {"gimbal_pitch": np.nan},
    ),
    "PX4 logging from mid-air has no height": (
        "ulg",
        ulog(vehicle_gps_position=OLD_GPS, vehicle_attitude=BODY),
        {"height_m": np.nan},
    ),
    "ArduPilot": (
        "bin",
        dataflash(
            GPS=("QBIHLLf", "TimeUS,Status,GMS,GWk,Lat,Lng,Alt", [(11 * 10**6, 3, GPS_MS, GPS_WEEK, 1, 1, 1)]),
            POS=(
                "QLLff",
                "TimeUS,Lat,Lng,Alt,RelHomeAlt",
                [(s * 10**6, 475_000_000, 85_000_000, 530, 30) for s in (10, 11)],
            ),
            ATT=("Qf", "TimeUS,Yaw", [(11 * 10**6, 270)]),
            MNT=("QBfff", "TimeUS,I,Roll,Pitch,YawE", [(11 * 10**6, 0, 0, -45, 280), (11 * 10**6, 1, 9, 9, 9)]),
        ),
        GIMBAL,
    ),
    "old ArduPilot, where TimeMS means two things": (
        "bin",
        dataflash(
            GPS=(
                "BIHLLffI",
                "Status,TimeMS,Week,Lat,Lng,RelAlt,Alt,T",
                [(1, 0, 0, 1, 1, 0, 0, 10_000), (3, GPS_MS, GPS_WEEK, 475_000_000, 85_000_000, 30, 530, 11_000)],
            ),
            ATT=("If", "TimeMS,Yaw", [(11_000, 270)]),
        ),
        {},
    ),
    "MAVLink 2 with a gimbal, a camera and noise on the line": (
        "tlog",
        tlog((UTC_S - 1, position(10, 0, 0)))
        + b"noise"
        + tlog(
            (
                UTC_S,
                mavlink.MAVLink_gimbal_device_attitude_status_message(0, 0, 5, 32, quaternion(10, -45, 0), 0, 0, 0, 0),
            ),
            (UTC_S, mavlink.MAVLink_camera_capture_status_message(5, 0, 1, 0, 0, 0)),
            (UTC_S, position(11)),
        ),
        GIMBAL | {"recording": 1},
    ),
    "MAVLink 1 across a reboot, on a ground station with a wrong clock": (
        "tlog",
        tlog(
            (99, position(900)),
            (100, mavlink.MAVLink_system_time_message(UTC_S * 10**6, 2000)),
            (100, position(2)),
            version=1,
        ),
        {},
    ),
}


@pytest.mark.parametrize(("suffix", "log", "particular"), LOGS.values(), ids=LOGS)
def test_every_autopilot_gives_the_same_flight(tmp_path, suffix, log, particular):
    (tmp_path / f"log.{suffix}").write_bytes(log)
    track = read_track(tmp_path / f"log.{suffix}")
    expected = {"time_s": 1, "lat": 47.5, "lon": 8.5, "height_m": 30, "altitude_m": 530, "yaw": -90} | particular
    assert {name: getattr(track, name)[-1] for name in expected} == pytest.approx(expected, abs=1e-3, nan_ok=True)
    assert track.clock[-1] == np.datetime64("2024-05-06T07:08:09")


@pytest.mark.parametrize(
    ("suffix", "log", "cause"),
    [
        ("ulg", ulog(vehicle_attitude=BODY), "no position records"),
        ("ulg", b"something else entirely", "cannot be read as a PX4 log"),
        ("bin", dataflash(ATT=("Qf", "TimeUS,Yaw", [(1, 270)])), "no position records"),
        ("bin", b"firmware", "not an ArduPilot log"),
        ("tlog", b"something else entirely", "no position records"),
        ("tlog", b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_flight_is_named(tmp_path, suffix, log, cause):
    (tmp_path / f"log.{suffix}").write_bytes(log)
    with pytest.raises(BadFileError) as refusal:
        read_track(tmp_path / f"log.{suffix}")
    assert cause in refusal.value.cause


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyulog", None)
    (tmp_path / "log.ulg").write_bytes(ulog(vehicle_gps_position=OLD_GPS))
    with pytest.raises(BadFileError, match=r"needs the package pyulog.*opvm\[logs\]"):
        read_track(tmp_path / "log.ulg")


def test_a_huge_log_is_refused(tmp_path):
    with (tmp_path / "log.tlog").open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    with pytest.raises(BadFileError, match="limit of 1 GiB"):
        read_track(tmp_path / "log.tlog")


@given(st.sampled_from(list(LOGS)), st.integers(0, 600), st.binary(max_size=8), st.booleans())
def test_damage_gives_a_track_or_our_own_error(tmp_path_factory, name, place, junk, is_cut):
    suffix, log, _ = LOGS[name]
    path = tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    path.write_bytes(log[:place] + junk + (b"" if is_cut else log[place + len(junk) :]))
    try:
        track = read_track(path)
    except BadFileError:
        return
    assert not np.any(np.abs(track.at(track.time_s).lat) > 90)
