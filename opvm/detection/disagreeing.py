"""Where a model and the labels disagree. The surer the model is, the likelier it is the labels that are wrong."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from opvm.arrays import Indices
from opvm.detection.metrics import covered, match
from opvm.detection.samples import Sample
from opvm.detection.suppression import Detections
from opvm.spreadsheets import as_cell


@dataclass(frozen=True)
class Disagreement:
    id: str
    score: float  # the sum, over what they differ on, of how sure the model is
    missed: int  # labelled boxes that the model does not find
    extra: int  # detections where nothing is labelled
    wrong_class: int  # detections on a box of another class
    labels: int


class Differences(NamedTuple):
    missed: Indices  # of the pair's boxes
    extra: Detections
    wrong_class: Detections
    score: float


def differences(sample: Sample, found: Detections, confidence: float) -> Differences:
    """`found` has the faint detections too: a box that the model nearly found is less of a disagreement."""
    found = covered(sample, found)
    matched, is_sure = match(sample, found), found.scores >= confidence
    seen = np.zeros(len(sample.boxes))
    seen[matched[matched >= 0]] = found.scores[matched >= 0]
    unfound = np.setdiff1d(np.arange(len(seen)), matched[is_sure])
    spare = found.where(is_sure & (matched < 0))
    confused = match(replace(sample, boxes=tuple(sample.boxes[n] for n in unfound)), spare, within_class=False)
    missed = np.delete(unfound, confused[confused >= 0])
    score = float(spare.scores.sum() + (1 - seen[missed]).sum())
    return Differences(missed, spare.where(confused < 0), spare.where(confused >= 0), score)


def ranked(samples: Sequence[Sample], found: Sequence[Detections], confidence: float) -> list[Disagreement]:
    """The pairs with any disagreement, the worst first."""
    rows = []
    for sample, its in zip(samples, found, strict=True):
        missed, extra, wrong_class, score = differences(sample, its, confidence)
        if any(counts := (len(missed), len(extra.scores), len(wrong_class.scores))):
            rows.append(Disagreement(sample.id, round(score, 3), *counts, len(sample.boxes)))
    return sorted(rows, key=lambda row: -row.score)


def to_csv(rows: Sequence[Disagreement]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(field.name for field in fields(Disagreement))
    table.writerows(map(as_cell, astuple(row)) for row in rows)
    return text.getvalue().encode()
