"""This machine's cores, as the runner of a build's stages."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from opvm.parallel import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crew:
    """A stage is a function that can be pickled. Pixels go between stages as files, never as items or results."""

    @property
    def flights_ahead(self) -> int:
        """How many are worth starting on before their turn."""
        return 0

    def each(
        self, stage: Callable[[Item], Result], items: Sequence[Item], *, is_long: bool, needs: Sequence[Path]
    ) -> Iterator[Result]:
        """Results in order. The stage `needs` to see some files, which here it does.

        A long item uses all cores by itself, from this thread, where Ctrl-C reaches it.
        """
        return map(stage, items) if is_long else in_parallel(stage, items)

    def stop(self) -> None:
        """Give up whatever is still running."""
