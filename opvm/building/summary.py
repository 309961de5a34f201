"""What a build came to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from opvm.annotating.merging import Merged
from opvm.building.job import Job, SkippedFile
from opvm.building.waiting import waiting_pairs
from opvm.dataset.status import STATUSES, WRITTEN


@dataclass(frozen=True)
class Errors:
    """Estimated, over the written pairs. NaN if there are none."""

    median: float
    p95: float

    @classmethod
    def of(cls, errors: "pd.Series[float]") -> "Errors":
        return cls(float(errors.median()), float(errors.quantile(0.95)))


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
        return sum(self.counts[status] for status in WRITTEN)


def summarise(job: Job, flights: Sequence[str], new_pairs: int, merged: Merged | None) -> BuildResult:
    manifest = job.writer.manifest
    pairs = job.writer.pairs[job.writer.pairs["source"].isin(flights)]
    written = pairs[pairs["status"].isin(WRITTEN)]
    reasons: dict[str, Counter[str]] = {}
    for status, reason in zip(pairs["status"], pairs["reason"], strict=True):
        if status != "kept":
            cause = "nothing new in either camera" if status == "duplicate" else reason.partition(": ")[0]
            reasons.setdefault(status, Counter())[cause] += 1
    return BuildResult(
        dataset=job.writer.path,
        flights=list(flights),
        pairs=len(pairs),
        new_pairs=new_pairs,
        counts={status: int((pairs["status"] == status).sum()) for status in STATUSES},
        reasons={status: dict(reasons[status].most_common()) for status in STATUSES if status in reasons},
        error_px=Errors.of(written["error_px"]),
        error_output_px=Errors.of(written["error_output_px"]),
        labelled=int(written["label_origin"].notna().sum()),
        waiting_for_rig=len(waiting_pairs(pairs, [name for name, rig in manifest.rigs.items() if not rig.transform])),
        timings=[one for name in flights for one in manifest.sources[name].details.get("recordings", {}).values()],
        skipped_files=job.skipped,
        notes=job.notes,
        merged=merged,
    )
