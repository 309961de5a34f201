"""One writer at a time. The system drops the lock when its holder dies, so it is never stale."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from opvm.dataset import layout
from opvm.errors import OpvmError


class DatasetBusyError(OpvmError):
    """Another process is changing the dataset."""


@contextmanager
def locked(folder: Path, purpose: str) -> Iterator[None]:
    owner, lock = folder / layout.LOCK_OWNER, FileLock(folder / layout.LOCK)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        holder = "another opvm"
        with suppress(OSError):
            holder = owner.read_text("utf-8") or holder
        raise DatasetBusyError(f"{folder} is being changed by {holder}. Wait for it to finish, or stop it.") from None
    try:
        since = f"{datetime.now():%Y-%m-%d %H:%M:%S}"
        with suppress(OSError):  # a dataset on a full disk can still be exported to another
            owner.write_text(f"`opvm {purpose}` (process {os.getpid()} on {platform.node()}, since {since})", "utf-8")
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()
