"""Writing a file so that nobody ever sees half of it, and never through a link."""

import io
import os
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_whole(path: Path | str, data: bytes | memoryview, *, durable: bool = False) -> None:
    """Replace `path` in one step. `durable` also waits for the disk, so that the file outlives a power cut."""
    folder, name = os.path.split(path)  # a Path costs as much as writing a small file
    partial = f"{folder or os.curdir}{os.sep}.{name}{PARTIAL_SUFFIX}"
    try:
        with io.FileIO(partial, "wb") as stream:
            _write_all(stream, data)
            if durable:
                os.fsync(stream.fileno())
        os.replace(partial, path)  # noqa: PTH105
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def write_unused(path: str, data: bytes | memoryview) -> None:
    """Write a file that nothing refers to yet, so that half of it would do no harm."""
    try:
        stream = io.FileIO(path, "xb")
    except FileExistsError:
        write_whole(path, data)
        return
    with stream:
        _write_all(stream, data)


def _write_all(stream: io.FileIO, data: bytes | memoryview) -> None:
    rest = memoryview(data).cast("B")
    while rest:
        rest = rest[stream.write(rest) :]


def link_anew(path: Path | str, original: Path) -> bool:
    """Make `path` a hard link, in place of what is there. False where the file system allows none."""
    try:
        os.link(original.resolve() if original.is_symlink() else original, path)
    except FileExistsError:
        Path(path).unlink()
        return link_anew(path, original)
    except OSError:
        return False
    return True
