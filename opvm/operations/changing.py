"""What every command that changes a dataset does around its own work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opvm.dataset.writing import Writer, writing
from opvm.review.catching_up import catch_up_within
from opvm.review.report import refresh_report


@contextmanager
def changing(folder: Path, purpose: str, *, create: bool = False) -> Iterator[Writer]:
    """As `writing`, for work that ends with a commit."""
    with writing(folder, purpose, create=create) as writer:
        yield writer
        conclude(writer)


def conclude(writer: Writer) -> None:
    """Carry out what reviewers decided while the lock was held, and refresh the report."""
    if writer.manifest.generation:
        catch_up_within(writer)
        refresh_report(writer.path)
