"""Many small jobs over all cores. Handing a thread one small picture costs a good part of reading it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from opvm.parallel import CORES, in_parallel
from opvm.progress import Progress, counting

Item = TypeVar("Item")
Result = TypeVar("Result")


def for_each(work: Callable[[Item], Result], items: Sequence[Item], stage: str, progress: Progress) -> list[Result]:
    size = min(len(items) // (4 * CORES) + 1, 32)
    batches = (items[start : start + size] for start in range(0, len(items), size))
    results: Iterator[Result] = chain.from_iterable(in_parallel(lambda batch: list(map(work, batch)), batches))
    return list(counting(results, stage, len(items), progress))
