"""What the record of handouts says about sheets that come back, and which of them are no vote."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from opvm.annotating.batches import Batch, Sheet, View
from opvm.dataset.writing import Writer
from opvm.upkeep.stored import read_stored

BLACK_LEVEL = 24  # of 255: the brightest hundredth of a black picture stays below it


class Handouts:
    def __init__(self, writer: Writer) -> None:
        table = writer.table("handouts").astype(object)
        self._by_pair: dict[str, list[Any]] = {}
        for row in table.where(table.notna(), None).itertuples(index=False):
            self._by_pair.setdefault(str(row.id), []).append(row)
        self._label_digests = dict(zip(writer.pairs["id"].tolist(), writer.pairs["label_digest"].tolist(), strict=True))
        self.annotators = set(table["annotator"].dropna())

    def reviewer_of(self, batch: Batch) -> str | None:
        """For a review batch that lost its slip and its name: some of its files are still as they were handed out."""
        owners = {
            row.annotator
            for sheet in batch.sheets.values()
            for row in self._by_pair.get(sheet.pair_id, ())
            if sheet.boxes and row.file_digest and row.file_digest == sheet.file_digest
        }
        owner = owners.pop() if len(owners) == 1 else None
        covered = (any(row.annotator == owner for row in self._by_pair.get(id_, ())) for id_ in batch.sheets)
        return owner if all(covered) else None

    def apply(self, batch: Batch, corrected: set[tuple[str, str]], view: View | None) -> int:
        """Note each sheet's view and whether it corrects. Files that came back untouched are dropped, and counted.

        `corrected` has the pair and the annotator of earlier corrections, which an untouched file takes back.
        """
        untouched = []
        for sheet in batch.sheets.values():
            rows = [
                row
                for row in self._by_pair.get(sheet.pair_id, ())
                if row.annotator == (batch.slip or batch).annotator
                and (not batch.slip or row.batch == batch.slip.batch)
            ]
            sheet.view = sheet.view or (batch.slip.view if batch.slip else rows[-1].view if rows else view)
            if rows and rows[-1].file_digest:
                sheet.corrects, sheet.is_answer = True, rows[-1].label_digest == self._label_digests[sheet.pair_id]
                if sheet.file_digest == rows[-1].file_digest and (sheet.pair_id, batch.annotator) not in corrected:
                    untouched.append(sheet.pair_id)
        for pair_id in untouched:
            del batch.sheets[pair_id]
        return len(untouched)


def drop_blind_sheets(batches: Sequence[Batch], writer: Writer) -> Counter[Batch]:
    """An empty file is no vote if its annotator saw only a black visible picture.

    Where the view is not on record, someone who drew a box on a black picture evidently had the thermal one.
    """
    dark = writer.pairs[writer.pairs["light"].fillna("") != "day"]
    paths = dict(zip(dark["id"].tolist(), dark["rgb_path"].tolist(), strict=True))

    @cache
    def is_black(pair_id: str) -> bool:
        if pd.isna(path := paths.get(pair_id)):
            return False
        return bool(np.percentile(read_stored(writer.path / str(path), grey=True, shrink=8), 99) < BLACK_LEVEL)

    @cache
    def saw_thermal(annotator: str) -> bool:
        sheets: Iterable[Sheet] = (
            s for batch in batches if batch.annotator == annotator for s in batch.sheets.values()
        )
        return any(sheet.boxes and sheet.view is None and is_black(sheet.pair_id) for sheet in sheets)

    blind = [
        (batch, sheet.pair_id)
        for batch in batches
        for sheet in batch.sheets.values()
        if not (sheet.boxes or sheet.bad_rows) and sheet.view in (None, "visible") and is_black(sheet.pair_id)
        if sheet.view or not saw_thermal(batch.annotator)
    ]
    for batch, pair_id in blind:
        del batch.sheets[pair_id]
    return Counter(batch for batch, _ in blind)
