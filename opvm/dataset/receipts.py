"""What a command reported, kept with the stamps of all that it read. While those hold, running it again is needless.

Stamps mean something on one machine only, so receipts lie in its temporary folder and not in the dataset. Reading one
loads no library, as that would take longer than all the rest.
"""

import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opvm.dataset import layout
from opvm.dataset.disk import write_whole
from opvm.dataset.packing import pack, unpack
from opvm.dataset.stamps import Stamp, Watched, fingerprint, key_of, program_fingerprint

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer

_SECOND_NS = 10**9
_READ = (layout.DECISIONS, "images", "infrared")  # a writer only adds to these, but for the images that it replaces
_WRITTEN = (layout.TABLES, layout.LABELS)


class Receipt:
    def __init__(self, dataset: Path, *request: object) -> None:
        """`request` is the command and all of its options."""
        self._dataset = dataset
        self._name = key_of(program_fingerprint(), Path.cwd(), dataset, request)
        self._inputs: list[Watched] = []
        self._of_inputs = ""
        self._before: list[dict[str, Stamp]] = []

    def result(self) -> Any:
        """None unless everything is as the same request left it."""
        with suppress(OSError, ValueError):
            conditions, _, result = (_own_folder() / self._name).read_bytes().partition(b"\n")
            inputs, of_inputs, of_dataset = unpack(conditions)
            is_free = not (self._dataset / layout.LOCK_OWNER).exists()
            if is_free and of_dataset == fingerprint(self._state()) and of_inputs == self._fingerprint(inputs):
                return unpack(result)
        return None

    def begin(self, inputs: Iterable[Watched]) -> None:
        """Call it before anything is read, so that a file which changes during the work counts as changed."""
        self._inputs = list(inputs)
        self._of_inputs = self._fingerprint(self._inputs)
        self._before = self._stamps(_READ)

    def issue(self, writer: "Writer", result: object) -> None:
        state = self._state()
        if self._was_undisturbed(writer, state) and not self._is_too_recent(state):
            conditions = [self._inputs, self._of_inputs, fingerprint(state)]
            with suppress(OSError):  # without it, the next run merely takes longer
                write_whole(_own_folder() / self._name, pack(conditions) + b"\n" + pack(result))

    def _was_undisturbed(self, writer: "Writer", state: list[dict[str, Stamp]]) -> bool:
        """Reviewers and people with editors need no lock."""
        (decisions, *images), (decisions_now, *images_now) = self._before, state[: len(_READ)]
        changed = {
            path
            for before, now in zip(images, images_now, strict=True)
            for path, stamp in before.items() - now.items()
            if stamp
        }
        is_own = not changed or changed <= {os.path.realpath(self._dataset / path) for path in writer.replaced}
        return is_own and decisions == decisions_now and writer.has_every_label()

    def _is_too_recent(self, state: list[dict[str, Stamp]]) -> bool:
        """FAT and some servers count time in seconds, so that an edit which follows at once would not show."""
        newest = max(stamp[1] for stamps in state for stamp in stamps.values() if stamp)
        return newest % _SECOND_NS == 0 and abs(time.time_ns() - newest) < 2 * _SECOND_NS

    def _state(self) -> list[dict[str, Stamp]]:
        on_top = Watched(self._dataset, deep=False, endings=(".yaml", ".txt", ".html"))
        return [*self._stamps((*_READ, *_WRITTEN)), on_top.stamps()]

    def _stamps(self, folders: Iterable[str]) -> list[dict[str, Stamp]]:
        return [Watched(self._dataset / folder).stamps() for folder in folders]

    def _fingerprint(self, inputs: Iterable[Watched]) -> str:
        return fingerprint([one.stamps(apart_from=self._dataset) for one in inputs])


def _own_folder() -> Path:
    """Others share the temporary folder, and may neither read nor plant a receipt."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # Windows gives each user a temporary folder
    folder = Path(tempfile.gettempdir(), f"opvm-receipts-{user}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != user:
        raise PermissionError(f"{folder} is someone else's")
    return folder
