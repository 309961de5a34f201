"""Files that a dataset holds only for a while."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opvm.dataset.writing import Writer

_SCRATCH = ".scratch"


@contextmanager
def scratch(writer: Writer) -> Iterator[Path]:
    """An empty folder on the dataset's own disk, since the system's temporary folder may be small or in memory."""
    folder = writer.path / _SCRATCH
    shutil.rmtree(folder, ignore_errors=True)  # what a killed writer left
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def hold_originals(writer: Writer, pair_id: str, rgb_jpeg: memoryview, ir: memoryview, ir_suffix: str) -> None:
    writer.store("unregistered", f"{pair_id}.jpg", rgb_jpeg)
    writer.store("unregistered", pair_id + ir_suffix, ir)


def held_originals(dataset: Path, pair_id: str) -> list[str]:
    """The visible and the thermal file of a pair that waits for a rig, or nothing."""
    paths = (f"unregistered/{pair_id}{suffix}" for suffix in (".jpg", ".png", ".tiff"))
    found = [path for path in paths if (dataset / path).is_file()]
    return found if len(found) == 2 else []
