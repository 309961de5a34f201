"""Writing a file so that nobody ever sees half of it, and never through a link."""

import os
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_whole(path: Path, data: bytes | memoryview, *, durable: bool = False) -> None:
    """Replace `path` in one step. `durable` also waits for the disk, so that the file outlives a power cut."""
    folder, name = os.path.split(path)  # a Path costs as much as writing a small file
    partial = f"{folder or os.curdir}{os.sep}.{name}{PARTIAL_SUFFIX}"
    try:
        with open(partial, "wb") as stream:  # noqa: PTH123
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(partial, path)  # noqa: PTH105
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def link_anew(path: Path, original: Path) -> bool:
    """Make `path` a hard link, in place of what is there. False where the file system allows none."""
    try:
        path.hardlink_to(original.resolve() if original.is_symlink() else original)
    except FileExistsError:
        path.unlink()
        return link_anew(path, original)
    except OSError:
        return False
    return True
