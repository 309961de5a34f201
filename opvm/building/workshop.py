"""Stages whose results are noted as they finish, so that an interrupted build goes on where it stopped."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from operator import call
from pathlib import Path

from opvm.crews.crew import Crew, Item, Result
from opvm.dataset.notes import Notes
from opvm.dataset.stamps import key_of, program_fingerprint
from opvm.dataset.writing import Writer


def _always(_result: object) -> bool:
    return True


@dataclass(frozen=True)
class Workshop:
    """A folder for one piece of work, with the crew that does it. Stages may leave their own files there."""

    folder: Path
    crew: Crew
    sources: tuple[Path, ...] = ()  # some of the files that its stages read

    def within(self, *inputs: object) -> "Workshop":
        """The workshop for a part of the work. The inputs must tell it from any that could come out otherwise."""
        folder = self.folder / key_of(*inputs)[:16]
        folder.mkdir(parents=True, exist_ok=True)
        return replace(self, folder=folder)

    def each(
        self,
        stage: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        is_long: bool = False,
        holds: Callable[[Result], bool] = _always,
    ) -> Iterator[Result]:
        """Results in order. A workshop runs one stage. An item is run again only if its result no longer `holds`."""
        with closing(Notes(self.folder / "finished")) as notes:
            earlier = {index: notes.get(index) for index in range(len(items)) if index in notes}
            finished = {index: result for index, result in earlier.items() if holds(result)}
            due = [item for index, item in enumerate(items) if index not in finished]
            fresh = self.crew.each(stage, due, is_long=is_long, needs=[*self.sources, self.folder])
            for index in range(len(items)):
                if index in finished:
                    yield finished.pop(index)
                else:
                    yield notes.put(index, result) if holds(result := next(fresh)) else result

    def once(self, stage: Callable[[], Result]) -> Result:
        (result,) = self.each(call, [stage], is_long=True)
        return result

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def workshop_of(writer: Writer, crew: Crew, *conditions: object) -> Workshop:
    """On the dataset's own disk, which a cluster shares. The system's temporary folder may be small, or in memory."""
    return Workshop(writer.notebook.folder.absolute(), crew).within(program_fingerprint(), *conditions)
