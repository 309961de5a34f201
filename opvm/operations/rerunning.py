"""Running a command only if something that it reads has changed since it last ran.

The commands that use this import their libraries inside their work, since an unchanged rerun needs none.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from opvm.dataset.receipts import Receipt
from opvm.dataset.stamps import Watched

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer

Result = TypeVar("Result")


def unless_unchanged(
    folder: Path,
    purpose: str,
    options: object,
    work: Callable[["Writer"], tuple[Result, Result | None]],
    *,
    inputs: Callable[[], Iterable[Watched]] = tuple,
    create: bool = False,
    subject: object = None,
) -> Result:
    """`work` gives its result, and that which it would give if run again at once, or None if that is not known.

    It may read only the dataset and the `inputs`. What it changes is committed in one step.
    """
    receipt = Receipt(folder, purpose, options)
    earlier: Result | None = receipt.result()
    if earlier is not None:
        return earlier

    from opvm.dataset.writing import writing
    from opvm.operations.changing import conclude

    receipt.begin(inputs())
    with writing(folder, purpose, create=create, subject=subject) as writer:
        result, again = work(writer)
        writer.commit()
        generation = writer.manifest.generation
        conclude(writer)
        if again is not None and writer.manifest.generation == generation:
            receipt.issue(writer, again)
    return result
