"""Subtitle files (SubRip and ASS), and the track that their cues make whichever dialects they are in."""

import re
from itertools import chain
from pathlib import Path

import numpy as np

from opvm.arrays import Floats
from opvm.errors import BadFileError
from opvm.flights.telemetry import autel, dji_brackets, dji_tuples
from opvm.flights.telemetry.cue_fields import Cues, first_known
from opvm.flights.telemetry.track import Camera, Track, make_track
from opvm.spreadsheets import read_text

_TIME = r"(\d{1,4}):(\d\d?):(\d\d?(?:[.,]\d{1,9})?)"
# Cues are split at their times, since some have blank lines and lone numbers inside.
_SUBRIP_TIMES = re.compile(rf"\n[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}")
_ASS_TIMES = re.compile(rf"\nDialogue:[^,\n]*, *{_TIME}, *{_TIME},")
_CUE_NUMBER = re.compile(r"\n\d+[ \t]*(?=\n)")


def read(path: Path) -> Track:
    text = "\n" + read_text(path).replace("\xa0", " ")
    parts = (_ASS_TIMES if "\nDialogue:" in text else _SUBRIP_TIMES).split(text)
    if len(parts) == 1:
        return _read_untimed(path, text)
    fields = " ".join(chain.from_iterable(parts[group::7] for group in range(1, 7)))
    times = np.fromiter(map(float, fields.replace(",", ".").split()), float)
    start_s, end_s = np.round(np.array([3600, 60, 1]) @ times.reshape(2, 3, -1), 6)
    return track_of_cues(path, Cues(parts[7::7]), start_s, end_s)


def _read_untimed(path: Path, text: str) -> Track:
    """Numbered cues that have lost their times, for which the wall clock stands in."""
    cues = Cues(_CUE_NUMBER.split(text))
    clock_s = cues.clock_s()
    if np.isnan(clock_s).all():
        raise BadFileError(path, "it has no subtitle cues", "Copy it again from the aircraft's card")
    start_s = np.round(clock_s - np.nanmin(clock_s), 6)
    return track_of_cues(path, cues, start_s, start_s)


def track_of_cues(path: Path, cues: Cues, start_s: Floats, end_s: Floats) -> Track:
    columns = {"clock": cues.clock_s()}
    # An edited video can have several dialects in one file.
    for dialect, signs in ((dji_brackets, ["["]), (dji_tuples, ["GPS", "RTK", "BAROMETER"]), (autel, ["GPS"])):
        if any(map(cues.mention, signs)):
            for name, values in dialect.parse(cues).items():
                columns[name] = first_known(columns.get(name, values), values)
    has_data = np.isfinite(list(columns.values())).any(0) & np.isfinite(start_s)
    if not has_data.any():
        cause = "its subtitles hold no flight data in a DJI or Autel dialect"
        raise BadFileError(path, cause, "Turn on video subtitles in the flight app, or give another log")
    columns = {name: values[has_data] for name, values in (columns | {"time_s": start_s}).items()}
    return make_track(path, columns, cues_end_s=float(end_s[has_data].max()), clock_zone="local", camera=_camera(cues))


def _camera(cues: Cues) -> Camera:
    if any(map(cues.mention, ("[iso", "[shutter", "ISO"))):
        return "visible"
    # The Matrice 300's tuples give no exposure for either camera.
    return "thermal" if cues.mention("[latitude") and cues.mention("DiffTime") else None
