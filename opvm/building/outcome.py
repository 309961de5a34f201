"""What a build reports. An unchanged rerun reads it back, so it imports no library."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opvm.annotating.outcome import Merged


@dataclass(frozen=True)
class SkippedFile:
    path: Path
    reason: str


@dataclass(frozen=True)
class Errors:
    """Estimated, over the written pairs. NaN if there are none."""

    median: float
    p95: float


@dataclass(frozen=True)
class BuildResult:
    """The counts are of the flights that were named, whether this build or an earlier one added their pairs."""

    dataset: Path
    flights: list[str]
    pairs: int
    new_pairs: int
    counts: dict[str, int]  # by status
    reasons: dict[str, dict[str, int]]  # by status, of the pairs that were not kept
    error_px: Errors
    error_output_px: Errors
    labelled: int
    waiting_for_rig: int
    timings: list[dict[str, Any]]  # a recording each
    skipped_files: list[SkippedFile]
    notes: list[str]
    merged: Merged | None

    @property
    def written(self) -> int:
        return self.counts["kept"] + self.counts["review"]
