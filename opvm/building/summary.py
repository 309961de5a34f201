"""What a build came to."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from opvm.annotating.merging import Merged
from opvm.building.job import Job
from opvm.building.outcome import BuildResult, Errors
from opvm.building.waiting import waiting_pairs
from opvm.dataset.status import STATUSES, WRITTEN


def _errors(errors: "pd.Series[float]") -> Errors:
    return Errors(float(errors.median()), float(errors.quantile(0.95)))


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
        error_px=_errors(written["error_px"]),
        error_output_px=_errors(written["error_output_px"]),
        labelled=int(written["label_origin"].notna().sum()),
        waiting_for_rig=len(waiting_pairs(pairs, [name for name, rig in manifest.rigs.items() if not rig.transform])),
        timings=[one for name in flights for one in manifest.sources[name].details.get("recordings", {}).values()],
        skipped_files=job.skipped,
        notes=job.notes,
        merged=merged,
    )
