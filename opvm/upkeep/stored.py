"""Reading an image that a dataset holds. What mends a broken one differs from what mends a card's."""

from pathlib import Path

from opvm.arrays import Pixels
from opvm.dataset.derived import label_digest
from opvm.errors import BadFileError
from opvm.imaging.stills import read_visible

RESTORE = "Restore it from a copy, or reject its pair with `opvm review --reject`"


def read_stored(path: Path, *, grey: bool = False, shrink: int = 1) -> Pixels:
    try:
        return read_visible(path, grey=grey, shrink=shrink)
    except BadFileError as error:
        raise BadFileError(path, error.cause, RESTORE) from error


def stored_digest(path: Path) -> str:
    """Tells a replaced picture far sooner than decoding it does. Empty if it cannot be read."""
    try:
        data = path.read_bytes()
    except OSError:  # whoever decodes it names the fault
        return ""
    return label_digest(data)


def is_readable(path: Path) -> bool:
    try:
        read_visible(path, grey=True, shrink=8)
    except BadFileError:
        return False
    return True
