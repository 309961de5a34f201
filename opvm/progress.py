"""How long work tells its caller where it stands."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the stage, how many are done, how many there are


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def counting(items: Iterable[Item], stage: str, total: int, progress: Progress) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        progress(stage, done, total)
        yield item
