"""Files that a dataset holds only for a while."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opvm.dataset.shelf import Shelf
from opvm.dataset.writing import Writer
from opvm.errors import InterruptionError, OpvmError

_SCRATCH = ".scratch"


@contextmanager
def scratch(writer: Writer) -> Iterator[Path]:
    """A folder on the dataset's own disk, since the system's temporary folder may be small or in memory.

    It outlives an interruption, so that the next run can go on from there. Bad input clears it, as success does.
    """
    folder = writer.path.absolute() / _SCRATCH
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    except OpvmError as error:
        if not isinstance(error, InterruptionError):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def hold_originals(shelf: Shelf, pair_id: str, rgb_jpeg: memoryview, ir: memoryview, ir_suffix: str) -> list[str]:
    return [
        shelf.store("unregistered", f"{pair_id}.jpg", rgb_jpeg),
        shelf.store("unregistered", pair_id + ir_suffix, ir),
    ]


def held_originals(dataset: Path, pair_id: str) -> list[str]:
    """The visible and the thermal file of a pair that waits for a rig, or nothing."""
    paths = (f"unregistered/{pair_id}{suffix}" for suffix in (".jpg", ".png", ".tiff"))
    found = [path for path in paths if (dataset / path).is_file()]
    return found if len(found) == 2 else []
