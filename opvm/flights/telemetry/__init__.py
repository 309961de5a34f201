"""Flight logs of every kind, read into one shape."""

from opvm.flights.telemetry.locating import locate_recording
from opvm.flights.telemetry.reading import LOG_SUFFIXES, read_telemetry, read_track
from opvm.flights.telemetry.track import Track

__all__ = ["LOG_SUFFIXES", "Track", "locate_recording", "read_telemetry", "read_track"]
