"""Dates and times in a CSV log, as exported or as a spreadsheet has rewritten them."""

import re
from datetime import date
from functools import lru_cache

import numpy as np

from opvm.arrays import Floats

_STAMP = re.compile(
    r"(?:(.{1,30}?)[T ]++)?(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *+(?:([AP])M)? *+(?:Z|UTC|([-+])(\d\d):?(\d\d))?",
    re.I,
)
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4}),?")
_DAY_S = 86400


def parse_stamps(texts: list[str], *, month_first: bool) -> tuple[Floats, Floats]:
    """Seconds that run on through the log, and seconds since 1970, which need a date that reads only one way."""
    day, time_s = np.array([_parse(text, month_first) for text in texts], float).reshape(-1, 2).T
    clock_s = day * _DAY_S + time_s
    if np.array_equal(np.isnan(clock_s), np.isnan(time_s)):
        return clock_s, clock_s
    is_known = np.isfinite(time_s)
    time_s[is_known] = np.unwrap(time_s[is_known], period=_DAY_S)
    return time_s, clock_s


def _parse(text: str, month_first: bool) -> tuple[float, float]:
    if not (match := _STAMP.fullmatch(text)):
        return np.nan, np.nan
    day, hour, minute, second, half, zone_sign, zone_hours, zone_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    zone_s = int(f"{zone_sign}1") * (3600 * int(zone_hours) + 60 * int(zone_minutes)) if zone_sign else 0
    return _days_since_1970(day, month_first), 3600 * hours + 60 * int(minute) + float(
        second.replace(",", ".") or 0
    ) - zone_s


@lru_cache(16)
def _days_since_1970(text: str, month_first: bool) -> float:
    if not (match := _DATE.fullmatch(text)):
        return np.nan
    first, second, third = map(int, match.group(1, 3, 4))
    if first > 999:
        year, month, day = first, second, third
    elif third > 999 and (match[2] == "." or first > 12 or first == second):
        day, month, year = first, second, third
    elif third > 999 and (month_first or second > 12):
        month, day, year = first, second, third
    else:
        return np.nan
    try:
        return (date(year, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return np.nan
