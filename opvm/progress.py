"""How long work tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # the stage, how many are done, how many there are


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""
