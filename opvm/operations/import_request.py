"""What an import is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ImportRequest:
    kind: str
    source: Path
    paths: dict[str, Path]  # those of the adapters' `Choices` that are given, as they were typed
    choices: dict[str, Any]  # the others
    classes: Path | None
    recipe: Path | None
    terms: str | None
    split: bool
    link: bool
