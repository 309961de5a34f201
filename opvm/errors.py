"""The errors that opvm raises on purpose."""

from pathlib import Path


class OpvmError(Exception):
    """Something that the user can put right. The message gives the cause and the remedy."""


class InterruptionError(OpvmError):
    """The work could not go on, though nothing is wrong with its input."""


class BadFileError(OpvmError):
    """A file that cannot be used."""

    def __init__(self, path: Path | str, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = Path(path), cause, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}. {self.remedy}."
