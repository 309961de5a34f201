"""What an import reports."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from opvm.dataset.layout import SPLITS

if TYPE_CHECKING:  # an unchanged rerun reads `Imported` back without loading a library
    import pandas as pd

    from opvm.adapters.offers import Published
    from opvm.flights.pairing import LeftOut

_PARTICULARS = re.compile(r" \(.*\)|^\S+ (?=is used)")


@dataclass(frozen=True)
class Count:
    split: str  # also "excluded", "no split" and "all"
    pairs: int
    boxes: int
    published_pairs: int | None
    published_boxes: int | None


@dataclass(frozen=True)
class Imported:
    dataset: Path
    source: str  # its name in the dataset
    added: int  # pairs that this run stored
    pairs: int  # that the dataset has of this source, with images
    labelled: int
    in_review: int
    boxes: int
    classes: dict[str, int]  # boxes of each class that the source labels
    counts: list[Count]
    clipped_boxes: int
    dropped_boxes: dict[str, int]  # by reason
    bad_rows: list[str]
    dropped_files: dict[str, int]  # by reason
    left_out: list[LeftOut]
    terms: str
    notes: list[str]


def by_reason(left_out: list[LeftOut]) -> dict[str, int]:
    return dict(Counter(_PARTICULARS.sub("", one.reason) for one in left_out).most_common())


def count_splits(pairs: pd.DataFrame, boxes: pd.DataFrame, published: Mapping[str, Published]) -> list[Count]:
    splits = pairs["split"].fillna("no split")
    box_counts = pairs["id"].map(boxes["id"].value_counts()).fillna(0)
    counts = []
    for split in (*SPLITS, "excluded", "no split", "all"):
        chosen = (splits == split) | (split == "all")
        if chosen.any() or split in published:
            stated = published.get(split, (None, None))
            counts.append(Count(split, int(chosen.sum()), int(box_counts[chosen].sum()), *stated))
    return counts
