"""What a build came to."""

import shlex
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import pandas as pd

from opvm.annotating.merging import Merged
from opvm.building.job import Job
from opvm.building.outcome import BuildResult, Errors
from opvm.building.waiting import waiting_pairs
from opvm.dataset.status import STATUSES, WRITTEN
from opvm.registration.borrowing import NOT_TIED


def _errors(errors: "pd.Series[float]") -> Errors:
    return Errors(float(errors.median()), float(errors.quantile(0.95)))


def _why_duplicate(has_images: bool, is_over_count: bool) -> str:
    if is_over_count:
        return "not among the most varied, which --count keeps"
    # A pair that was stored before it gave way may have done so to an earlier --count.
    return "a pair like it is kept in its place" if has_images else "nothing new in either camera"


def _borrowing_notes(job: Job, written: pd.DataFrame) -> Iterator[str]:
    if assumed := int((written["error_basis"] == "assumed").sum()):
        yield f"Dark pairs whose error could not be measured, and is left empty: {assumed:,}."
    for source in written["source"][(written["status"] == "review") & (written["reason"] == NOT_TIED)].unique():
        command = shlex.join(["opvm", "review", str(job.writer.path), "--accept", source])
        yield (
            f"{source} waits as a whole: no serial number, --rig or lamp ties it to the alignment that it borrows. "
            f"If that is of the same aircraft at the same zoom, run: {command}"
        )


def summarise(
    job: Job, flights: Sequence[str], new_pairs: int, over_count: Container[str], merged: Merged | None
) -> BuildResult:
    manifest = job.writer.manifest
    pairs = job.writer.pairs[job.writer.pairs["source"].isin(flights)]
    written = pairs[pairs["status"].isin(WRITTEN)]
    reasons: dict[str, Counter[str]] = {}
    rows = zip(pairs["id"], pairs["status"], pairs["reason"], pairs["rgb_path"].notna(), strict=True)
    for pair_id, status, reason, has_images in rows:
        if status != "kept":
            cause = _why_duplicate(has_images, pair_id in over_count) if status == "duplicate" else reason
            reasons.setdefault(status, Counter())[cause.partition(": ")[0]] += 1
    return BuildResult(
        dataset=job.writer.path,
        flights=list(flights),
        pairs=len(pairs),
        new_pairs=new_pairs,
        counts={status: int((pairs["status"] == status).sum()) for status in STATUSES},
        reasons={status: dict(reasons[status].most_common()) for status in STATUSES if status in reasons},
        error_px=_errors(written["error_px"]),
        error_output_px=_errors(written["error_output_px"]),
        labelled=int(written["label_origin"].notna().sum()),
        waiting_for_rig=len(waiting_pairs(pairs, [name for name, rig in manifest.rigs.items() if not rig.transform])),
        timings=[one for name in flights for one in manifest.sources[name].details.get("recordings", {}).values()],
        skipped_files=job.skipped,
        notes=[*job.notes, *_borrowing_notes(job, written)],
        merged=merged,
    )
