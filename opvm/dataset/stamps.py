"""Telling that files are as they were, without reading them."""

import hashlib
import marshal
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

Stamp = tuple[int, ...]  # empty for a file that cannot be reached


def stamp(stat: os.stat_result, *, by_content_time: bool = False) -> Stamp:
    """A copy can keep a file's size and modification time, and not its change time. A new hard link moves that too."""
    return stat.st_size, stat.st_mtime_ns, stat.st_ino if by_content_time else stat.st_ctime_ns


def stamp_of(path: Path | str, *, by_content_time: bool = False) -> Stamp:
    try:
        return stamp(os.stat(path), by_content_time=by_content_time)  # noqa: PTH116
    except OSError:
        return ()


@dataclass(frozen=True)
class Watched:
    """A file or a folder that some work reads. It need not exist."""

    path: Path
    deep: bool = True
    endings: tuple[str, ...] = ()  # of the file names that matter, in lower case; none means all
    by_content_time: bool = False

    def stamps(self, apart_from: Path | None = None) -> dict[str, Stamp]:
        """Of each file, by its real folder and its name. Hidden folders are passed over."""
        if not self.path.is_dir():
            return {str(self.path): stamp_of(self.path, by_content_time=self.by_content_time)}
        found: dict[str, Stamp] = {}
        seen, folders = {os.path.realpath(apart_from)} if apart_from else set(), [str(self.path)]
        for folder in folders:
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                folders += self._list(real, found)
        return found

    def _list(self, folder: str, found: dict[str, Stamp]) -> list[str]:
        below, endings, by_content_time = [], self.endings, self.by_content_time
        try:
            entries = list(os.scandir(folder))
        except OSError:
            found[folder], entries = (), []
        for entry in entries:
            try:
                if entry.is_dir():
                    below += [entry.path] * (self.deep and entry.name[0] != ".")
                elif not endings or entry.name.lower().endswith(endings):
                    found[entry.path] = stamp(entry.stat(), by_content_time=by_content_time)
            except OSError:
                found[entry.path] = ()
        return below


def fingerprint(stamps: list[dict[str, Stamp]]) -> str:
    return hashlib.sha256(marshal.dumps(stamps, 2)).hexdigest()[:32]  # from version 3 on, equal values may differ


def key_of(*parts: object) -> str:
    """A short name for values that their `repr` states in full."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


@cache
def program_fingerprint() -> str:
    """What another version of opvm worked out is not taken on trust."""
    return fingerprint([Watched(Path(__file__).parents[1], endings=(".py",), by_content_time=True).stamps()])
