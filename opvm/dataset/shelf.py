"""Where images go that no committed pair uses yet. Unlike a writer, it can be sent to another machine."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opvm.dataset import layout
from opvm.dataset.disk import link_anew, write_unused


@dataclass(frozen=True)
class Shelf:
    dataset: Path

    def store(self, folder: layout.ImageFolder, name: str, data: bytes | memoryview) -> str:
        """Gives the path for the pair's row. Threads may call this."""
        write_unused(self._place(folder, name), data)
        return f"{folder}/{name}"

    def store_link(self, folder: layout.ImageFolder, name: str, original: Path) -> str | None:
        """Like `store`, as a hard link. None where the file system allows none."""
        return f"{folder}/{name}" if link_anew(self._place(folder, name), original) else None

    def has(self, stored: str) -> bool:
        """After a power cut, a file may be there and empty."""
        with suppress(FileNotFoundError):
            return (self.dataset / stored).stat().st_size > 0
        return False

    def _place(self, folder: str, name: str) -> str:
        if not os.path.isdir(home := f"{self.dataset}/{folder}"):  # noqa: PTH112  a Path costs more than the check
            Path(home).mkdir(exist_ok=True)
        return f"{home}/{name}"
