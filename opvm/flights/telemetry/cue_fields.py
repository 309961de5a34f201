"""Finds a field in every cue of a subtitle track at once."""

import re
from itertools import chain

import numpy as np

from opvm.arrays import Floats, Mask

NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
# A file can stop in the middle of a number, so one counts only if something follows it.
WHOLE_NUMBER = NUMBER + r"(?=[^\d.])"


class Cues:
    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self._all = "".join(texts)

    def mention(self, word: str) -> bool:
        return word in self._all

    def have(self, pattern: str) -> Mask:
        return np.array([match is not None for match in map(re.compile(pattern).search, self.texts)], bool)

    def numbers(self, key: str, pattern: str) -> Floats:
        """A row for each group of the pattern that follows the literal `key`, with NaN for the cues that lack it."""
        compiled = re.compile(re.escape(key) + pattern)
        if not self.mention(key):
            return np.full((compiled.groups, len(self.texts)), np.nan)
        absent = ("nan",) * compiled.groups
        found = (match.groups("nan") if match else absent for match in map(compiled.search, self.texts))
        return np.fromiter(map(float, chain.from_iterable(found)), float).reshape(-1, compiled.groups).T

    def number(self, *keys: str) -> Floats:
        """The value in `key: 1.5`, for the first of the keys that each cue has."""
        values = np.full(len(self.texts), np.nan)
        for key in keys:
            if np.isnan(values).any():
                values = first_known(values, self.numbers(key, r" *: *" + WHOLE_NUMBER)[0])
        return values

    def clock_s(self) -> Floats:
        """The wall clock, as seconds since 1970."""
        # Some dialects write milliseconds and then microseconds: 13:40:40,774,808.
        stamp = r"(\d\d)[-./](\d\d?)[-./](\d\d?) +(\d\d?):(\d\d):(\d\d)(?:[.,:](\d{3})(?:[.,]?(\d{3}))?)?"
        year, month, day, *time = self.numbers("20", stamp)
        months = np.nan_to_num(12 * (year + 30) + month - 1).astype(int).astype("datetime64[M]")
        days = months.astype("datetime64[D]").astype(int) + day - 1
        seconds: Floats = 86400 * days + np.array([3600, 60, 1, 1e-3, 1e-6]) @ np.nan_to_num(time)
        return seconds


def first_known(*choices: Floats) -> Floats:
    known = choices[0]
    for choice in choices[1:]:
        known = np.where(np.isnan(known), choice, known)
    return known
