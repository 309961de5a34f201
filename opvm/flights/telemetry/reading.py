"""Chooses the reader for a log by its extension."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.errors import BadFileError
from opvm.flights.telemetry.track import Track

if TYPE_CHECKING:
    import pandas as pd

# Each module has a `read(path)`, and is imported only when a file needs it.
_LOG_MODULES = {
    ".srt": "subtitles",
    ".ass": "subtitles",
    ".csv": "csv_logs",
    ".tsv": "csv_logs",
    ".gpx": "gpx",
    ".ulg": "ulog",
    ".bin": "dataflash",
    ".tlog": "tlog",
}
_MODULES = _LOG_MODULES | dict.fromkeys((".mp4", ".mov", ".mkv", ".m4v"), "video_subtitles")
LOG_SUFFIXES = frozenset(_LOG_MODULES)


def read_track(path: Path | str) -> Track:
    """Reads a flight log, or a video's subtitles from beside it or inside it."""
    path = Path(path)
    if not path.is_file():
        raise BadFileError(path, "there is no such file", "Check the path")
    suffix = path.suffix.lower()
    if suffix == ".txt":
        cause = "a .txt file is not read as a log, since DJI's own flight records are encrypted"
        raise BadFileError(path, cause, "Export the flight as CSV, or name the file .csv if it is that already")
    if suffix not in _MODULES:
        raise BadFileError(path, "it is not a kind of flight log that opvm reads", f"Give one of {' '.join(_MODULES)}")
    track: Track = import_module(f"{__package__}.{_MODULES[suffix]}").read(path)
    return track


def read_telemetry(path: Path | str) -> pd.DataFrame:
    """A flight log with a row for each record, in the columns of `Track`."""
    import pandas as pd

    return pd.DataFrame(read_track(path).columns())
