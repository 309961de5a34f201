"""What a command has worked out so far, written down as it goes, so that the next run need not do it again."""

import io
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from opvm.dataset import layout
from opvm.dataset.disk import write_all
from opvm.dataset.packing import pack, unpack
from opvm.dataset.stamps import key_of, program_fingerprint

Value = TypeVar("Value")


class Notes:
    """Lines of a checksum, a key and a value. A key states all that its value depends on. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._stream: io.FileIO | None = None
        self._earlier: dict[bytes, bytes] = {}
        with suppress(FileNotFoundError), path.open("rb") as stream:
            for line in stream:
                checksum, _, entry = line.rstrip(b"\n").partition(b" ")
                if entry and checksum == _checksum(entry):  # else a crash cut it short
                    key, _, self._earlier[key] = entry.partition(b" ")

    def __bool__(self) -> bool:
        """Whether an earlier run left any."""
        return bool(self._earlier)

    def __contains__(self, key: object) -> bool:
        return key_of(key).encode() in self._earlier

    def values(self) -> Iterator[Any]:
        """Those that earlier runs left."""
        return map(unpack, self._earlier.values())

    def get(self, key: object) -> Any:
        """What an earlier run left, or None."""
        data = self._earlier.get(key_of(key).encode())
        return unpack(data) if data else None

    def put(self, key: object, value: Value) -> Value:
        """Gives the value as it reads from the file, so that a resumed run computes with the same bits."""
        self._append(key_of(key).encode(), data := pack(value))
        same: Value = unpack(data)
        return same

    def once(self, key: object, work: Callable[[], Value]) -> Value:
        value: Value = self.get(key) if key in self else self.put(key, work())
        return value

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _append(self, key: bytes, data: bytes) -> None:
        entry = b"%s %s" % (key, data)
        with self._lock:
            if self._stream is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._stream = io.FileIO(self._path, "ab")
            write_all(self._stream, b"\n%s %s" % (_checksum(entry), entry))


class Notebook:
    """One task's notes. They outlive a failure, and go when the task has ended well."""

    def __init__(self, dataset: Path, task: object) -> None:
        self._cache = dataset / layout.CACHE
        self.folder = self._cache / f"work-{key_of(task)}"
        self._open: dict[Path, Notes] = {}

    def notes(self, subject: str, *conditions: object) -> Notes:
        """`conditions` are what all of their values depend on."""
        return self._opened(self.folder / f"{subject}-{key_of(program_fingerprint(), conditions)}")

    def lasting_notes(self, subject: str, *conditions: object) -> Notes:
        """These serve any task, and stay until they are asked for under other conditions."""
        path = self._cache / f"{subject}-{key_of(program_fingerprint(), conditions)}"
        for outdated in set(self._cache.glob(f"{subject}-*")) - {path}:
            outdated.unlink()
        return self._opened(path)

    def close(self) -> None:
        for notes in self._open.values():
            notes.close()
        self._open.clear()

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self._cache.rmdir()

    def _opened(self, path: Path) -> Notes:
        if path not in self._open:
            self._open[path] = Notes(path)
        return self._open[path]


def _checksum(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(entry)
