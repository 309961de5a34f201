"""The values here were read from the files' own text, or with the formats' own libraries."""

import numpy as np
import pytest

from opvm.errors import BadFileError
from opvm.flights.telemetry import locate_recording, read_track

NAN = np.nan
# File, records, and the latitude, longitude and height at the first fix.
FIRST_FIXES = [
    ("ardupilot/log171.bin", 1199, -35.3623714, 149.1658533, -1.99),
    ("ardupilot/test.BIN", 23, -35.3626298, 149.1653055, -0.255),
    ("ardupilot/vtol.tlog", 807, -35.3629904, 149.1649392, 6.75),
    ("csv_airdata/Oct-12th-2023-05-24PM-Flight-Airdata.csv", 621, 40.0689009, -88.2096831, 0),
    ("csv_airdata/dji_mavic_test_data.csv", 3000, 51.1121705, 9.0173672, 0),
    ("csv_dji_txtlog/test_drone_log.csv", 2437, 55.507158, 10.717078, 0),
    ("dji_srt_bracket/MAVIC3.srt", 1000, 3.41531, -3.3744, -2.4),
    ("dji_srt_bracket/air2s.srt", 17, 41.424724, 2.234156, NAN),
    ("dji_srt_bracket/air3s.SRT", 5, 34.270373, -84.17616, 0),
    ("dji_srt_bracket/m2zoom.SRT", 1000, 31.452012, 74.398751, NAN),
    ("dji_srt_bracket/mavic_2pro_new.SRT", 1001, -35.080155, -60.286702, NAN),
    ("dji_srt_bracket/mavic_air.SRT", 2, NAN, NAN, NAN),
    ("dji_srt_bracket/neo2.SRT", 5, 45.607181, 13.75386, 0),
    ("dji_srt_bracket/neo2_nogps.SRT", 6, 32.848932, -84.861966, 0.4),
    ("dji_srt_enterprise/DJI.SRT", 7, 49.379442, 15.032166, 43.225),
    ("dji_srt_enterprise/DJI_M300RTK.SRT", 7, 49.125749, 14.634775, 54.821),
    ("dji_srt_enterprise/DJI_MAVIC.SRT", 16, 49.1, 15.1, 0),
    ("dji_srt_enterprise/DJI_MAVIC_2_ZOOM.SRT", 10, 49.128078, 14.635573, NAN),
    ("dji_srt_enterprise/DJI_MAVIC_3T.SRT", 12, 50.106373, 14.495168, 80.504),
    ("dji_srt_enterprise/DJI_MAVIC_ENTERPRISE.SRT", 10, 49.129338, 14.637413, NAN),
    ("dji_srt_gps/matrice_300.srt", 381, 36.6146, -6.112, 0.3),
    ("dji_srt_gps/mavic_mini.SRT", 117, 48.0771, -121.7458, 200.7),
    ("dji_srt_gps/mavic_pro.SRT", 468, -20.2533, 149.0251, 1.9),
    ("dji_srt_gps/mavic_pro_buggy.SRT", 546, 42.4668, -1.2218, 0),
    ("dji_srt_gps/p4_rtk.SRT", 55, -34.237922, -58.851745, 85.8),
    ("dji_srt_odd/broken_incomplete.SRT", 20, -34.7383, -58.4563, 20.1),
    ("dji_srt_odd/broken_incomplete2.SRT", 6, -34.86995, -57.823395, NAN),
    ("dji_srt_odd/mavic_2_style.SRT", 468, -20.2533, 149.0251, NAN),
    ("dji_srt_odd/mix_p4rtk_mavic2pro.srt", 12, -34.6502, -59.409424, 17.39),
    ("dji_srt_odd/old_format.SRT", 468, -20.2533, 149.0251, 1.9),
    ("dji_srt_thermal/DJI_20240822074151_0001_T_point0.SRT", 10595, 47.774878, 14.184823, 69.984),
    ("dji_srt_thermal/DJI_20240822074745_0002_T_point0.SRT", 455, 47.774885, 14.183127, 58.277),
    ("gpx/around-visnjan-with-car.gpx", 104, 45.2735189, 13.71421, NAN),
    ("gpx/cerknicko-jezero.gpx", 296, 45.772175, 14.3576592, NAN),
    ("gpx/cerknicko-without-times.gpx", 5, 45.7913142, 14.3046855, NAN),
    ("px4_ulog/sample_log_small.ulg", 32, 63.4170622, 10.4082151, 0),
    ("quoted_records/autel_dialogue_line.ass", 1, 30.214199, -97.621475, NAN),
    ("quoted_records/autel_embedded.srt", 2, 32.593742, -97.109543, NAN),
    ("quoted_records/h20n_T.srt", 1, -44.22893, 171.193573, 40.05),
    ("quoted_records/h20t_T.srt", 1, -44.228828, 171.193516, 40.162),
    ("quoted_records/m2e_dual_thermal.srt", 1, -36.885326, 174.697242, NAN),
    ("quoted_records/m3t_T.srt", 1, -37.996099, 177.035704, 75.645),
    ("quoted_records/xt2.srt", 1, -41.3899, 174.0177, 97.7),
]


@pytest.mark.parametrize(("name", "count", "lat", "lon", "height_m"), FIRST_FIXES, ids=[row[0] for row in FIRST_FIXES])
def test_place_and_height(samples, name, count, lat, lon, height_m):
    track = read_track(samples / "telemetry" / name)
    first = np.argmax(np.isfinite(track.lat))
    assert len(track) == count
    assert [track.lat[first], track.lon[first]] == pytest.approx([lat, lon], abs=1e-7, nan_ok=True)
    assert track.height_m[first] == pytest.approx(height_m, abs=1e-3, nan_ok=True)
    assert not np.any(np.hypot(track.lat - lat, track.lon - lon) > 0.3)


@pytest.mark.parametrize(
    ("name", "end_s", "top_m", "clock"),
    [
        pytest.param("ardupilot/log171.bin", 242.3, 9.6, "2015-11-21T23:43:52", id="boot time, and 17 leap seconds"),
        pytest.param("ardupilot/vtol.tlog", 208.4, 63.35, "2018-08-08T14:05:45", id="the aircraft's clock"),
        pytest.param("csv_airdata/dji_mavic_test_data.csv", 343.2, 36.4, "NaT", id="feet, and a mangled date"),
        pytest.param("csv_dji_txtlog/test_drone_log.csv", 245.6, 64.5, "2018-07-04T09:19:31", id="time from the clock"),
        pytest.param("px4_ulog/sample_log_small.ulg", 6.2, 0, "2021-04-21T06:30:58", id="it never left the ground"),
    ],
)
def test_whole_flights(samples, name, end_s, top_m, clock):
    track = read_track(samples / "telemetry" / name)
    assert [track.end_s, np.nanmax(track.height_m)] == pytest.approx([end_s, top_m], abs=0.05)
    assert str(track.clock[0]).startswith(clock)


@pytest.mark.parametrize(("name", "cause"), [("broken_empty.SRT", "empty"), ("broken_empty2.SRT", "no subtitle cues")])
def test_files_with_nothing_in_them(samples, name, cause):
    with pytest.raises(BadFileError) as refusal:
        read_track(samples / "telemetry/dji_srt_odd" / name)
    assert cause in refusal.value.cause


def test_two_recordings_are_told_apart_by_length(samples):
    track = read_track(samples / "telemetry/csv_dji_txtlog/test_drone_log.csv")
    starts = [locate_recording(track, duration_s=length_s, started_at=None) for length_s in (17, 21)]
    assert starts == pytest.approx([171.711, 203.69])
