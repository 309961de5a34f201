"""What `dedup`, `split` and `register` report. An unchanged rerun reads these back, so they import no library."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Deduplicated:
    pairs: int  # that have images and were looked at
    kept: int
    duplicates: dict[str, str]  # each with the pair that is kept in its place
    restored: list[str]  # duplicates until now
    min_new_view: float


@dataclass(frozen=True)
class Split:
    assigned: int  # pairs that got a split just now, or were excluded
    pairs: dict[str, int]  # of the whole dataset, by split
    boxes: dict[str, dict[str, int]]  # by split and class
    excluded: dict[str, str]  # just now, with the reason
    notes: list[str]  # where the ratios are missed, and why


@dataclass(frozen=True)
class PairAlignment:
    id: str
    source: str
    offset_px: float  # the mean distance between the two images as they were, in their pixels; NaN if not measured
    offset_thermal_px: float
    error_px: float  # of that measurement, in thermal pixels
    is_sure: bool
    fixed: bool
    note: str


@dataclass(frozen=True)
class ObjectOffsets:
    """How far labelled objects lie apart between the two images, in their pairs' pixels."""

    boxes: int  # of the pairs that are kept or in review
    measured: int
    median_px: float | None
    p95_px: float | None
    max_px: float | None
    over_2_px: int
    pairs_in_review: int  # that have an object too far apart

    def describe(self) -> str:
        covered = f"Objects: {self.measured:,} of {self.boxes:,} boxes have a measured offset between the two images"
        if not self.measured:
            return f"{covered}."
        return (
            f"{covered}: median {self.median_px:.2f} px, 95th percentile {self.p95_px:.2f}, largest {self.max_px:.1f}; "
            f"{self.over_2_px:,} over 2 px. Pairs in review for an object that lies apart: {self.pairs_in_review:,}."
        )


@dataclass(frozen=True)
class Alignment:
    dataset: Path
    measured: int
    median_offset_px: float
    p95_offset_px: float
    over_limit: int  # 2 thermal pixels
    fixed: int
    pairs: list[PairAlignment]
    objects: ObjectOffsets  # after any fix
