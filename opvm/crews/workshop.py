"""Stages whose results are noted on disk as they finish, so that an interrupted build goes on where it stopped."""

import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import call
from pathlib import Path
from typing import Any, BinaryIO

from opvm.crews.crew import Crew, Item, Result
from opvm.flights.content import digest_of

_NOTES = "finished"
_OUR_DATA = ("opvm.errors", "opvm.imaging.", "opvm.flights.", "opvm.registration.", "opvm.building.")
_OTHER_DATA = {
    "builtins": {"complex"},
    "datetime": {"datetime"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "pathlib._local": {"PosixPath", "WindowsPath"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


def _always(_result: object) -> bool:
    return True


@dataclass(frozen=True)
class Workshop:
    """A folder for one piece of work, with the crew that does it. Stages may leave their own files there."""

    folder: Path
    crew: Crew
    sources: tuple[Path, ...] = ()  # some of the files that its stages read

    def within(self, *inputs: object) -> "Workshop":
        """The workshop for a part of the work. The inputs' text must tell it from any that could come out otherwise."""
        folder = self.folder / digest_of(repr(inputs).encode())[:16]
        folder.mkdir(exist_ok=True)
        return replace(self, folder=folder)

    def each(
        self,
        stage: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        is_long: bool = False,
        still_holds: Callable[[Result], bool] = _always,
    ) -> Iterator[Result]:
        """Results in order. A workshop runs one stage, and an item that it has finished is not run again."""
        with (self.folder / _NOTES).open("a+b") as notes:
            finished = {index: result for index, result in _read(notes) if still_holds(result)}
            due = [item for index, item in enumerate(items) if index not in finished]
            fresh = self.crew.each(stage, due, is_long=is_long, needs=[*self.sources, self.folder])
            for index in range(len(items)):
                if index not in finished:
                    finished[index] = next(fresh)
                    notes.write(pickle.dumps((index, finished[index])))
                    notes.flush()
                yield finished.pop(index)

    def once(self, stage: Callable[[], Result], *, still_holds: Callable[[Result], bool] = _always) -> Result:
        (result,) = self.each(call, [stage], is_long=True, still_holds=still_holds)
        return result

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class _DataOnly(pickle.Unpickler):
    """A dataset may come from anyone, so its notes must not be able to run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _OTHER_DATA.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(_OUR_DATA) and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def _read(notes: BinaryIO) -> list[tuple[int, Any]]:
    """Those that are whole. The rest, as a kill or a full disk leaves it, is cut off."""
    found, end = [], notes.seek(0)
    with suppress(EOFError, pickle.UnpicklingError, ValueError, TypeError, AttributeError, ImportError):
        while True:
            index, result = _DataOnly(notes).load()
            found.append((index, result))
            end = notes.tell()
    notes.truncate(end)
    return found
