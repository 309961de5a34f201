"""Where images go that no committed pair uses yet. Unlike a writer, it can be sent to another machine."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opvm.dataset import layout
from opvm.dataset.disk import write_unused


@dataclass(frozen=True)
class Shelf:
    dataset: Path

    def store(self, folder: layout.ImageFolder, name: str, data: bytes | memoryview) -> str:
        """Gives the path for the pair's row."""
        (self.dataset / folder).mkdir(exist_ok=True)
        write_unused(f"{self.dataset}/{folder}/{name}", data)
        return f"{folder}/{name}"

    def has(self, stored: str) -> bool:
        """After a power cut, a file may be there and empty."""
        with suppress(FileNotFoundError):
            return (self.dataset / stored).stat().st_size > 0
        return False
