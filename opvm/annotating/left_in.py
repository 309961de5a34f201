"""Telling a model's boxes from people's in the labels that come back, so that the model never gets a vote."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from opvm.annotating.batches import Batch, Sheet
from opvm.annotating.suggestions import PAST_A_PIXEL, pair_sizes
from opvm.arrays import Floats, Indices, Mask, Size
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.labels.boxes import Box
from opvm.labels.class_maps import class_key
from opvm.labels.matching import Drawn, group_means, overlaps
from opvm.labels.voting import Outcome

LEFT_IN = "left in"  # the cause of a dispute

_UNMOVED_PX = 0.6  # what saving again does to an edge, in whatever format
_NUDGED_PX = 1.6  # a press of an arrow key confirms a box, and does not draw one
_AS_WRITTEN_PX = 0.02


class _Boxes(NamedTuple):
    edges: Floats  # in the pair's pixels
    labels: list[str]

    @classmethod
    def of(cls, boxes: Sequence[Box], size_wh: Size) -> "_Boxes":
        edges = np.reshape([box.edges(size_wh) for box in boxes], (-1, 4))
        return cls(edges, [class_key(box.label) for box in boxes])

    def near(self, other: "_Boxes", reach_px: float, *, of_any_class: bool = False) -> Mask:
        """(own, other's)"""
        is_near: Mask = np.asarray((abs(self.edges[:, None] - other.edges) <= reach_px).all(2))
        return (
            is_near if of_any_class else is_near & (np.array(self.labels, str)[:, None] == np.array(other.labels, str))
        )

    def repeats(self, other: "_Boxes") -> bool:
        is_same = self.near(other, _UNMOVED_PX)
        return bool(is_same.any(0).all() and is_same.any(1).all())

    @property
    def is_as_written(self) -> bool:
        """Whether no labelling tool has saved them since opvm did."""
        return bool(self.labels and (abs(self.edges % 1 - PAST_A_PIXEL) < _AS_WRITTEN_PX).all())


class Suggestions:
    """All that models ever suggested for some pairs. They are known by their boxes, whatever folder those come in."""

    def __init__(self, writer: Writer, ids: Collection[str]) -> None:
        table = writer.table("suggestions")
        table = table[among(table["id"], ids)]
        self._writer, self._ids = writer, ids
        self._sizes = pair_sizes(writer, table["id"].unique())
        files: dict[tuple[str, str], list[Box]] = {}
        columns = (table[column].tolist() for column in ("id", "file_digest", "label", "cx", "cy", "w", "h"))
        for pair_id, digest, *box in zip(*columns, strict=True):
            files.setdefault((pair_id, digest), []).append(Box(*box))
        self._by_pair: dict[str, dict[str, _Boxes]] = {}
        for (pair_id, digest), boxes in files.items():
            self._by_pair.setdefault(pair_id, {})[digest] = _Boxes.of(boxes, self._sizes[pair_id])

    def mark(self, batch: Batch) -> None:
        """Note the boxes that began as a model's, which tell nothing of whose sheet it is."""
        for sheet in batch.sheets.values():
            if sheet.pair_id in self._by_pair:
                is_models = self._are_models(sheet.pair_id, sheet.boxes, of_any_class=True)
                sheet.suggested = frozenset(box for box, its in zip(sheet.boxes, is_models, strict=True) if its)

    def drop_untouched(self, batch: Batch, voted: Collection[tuple[str, str]]) -> int:
        """Gives their number. `voted` has the pair and the annotator of the earlier ballots."""
        is_suggested = bool(batch.slip and batch.slip.suggested_by)
        if is_suggested and not self._sizes.keys() >= batch.sheets.keys():
            self._sizes = pair_sizes(self._writer, self._ids)
        sheets = [one for one in batch.sheets.values() if is_suggested or one.pair_id in self._by_pair]
        untouched = [one for one in sheets if self._is_untouched(one, batch, (one.pair_id, batch.annotator) in voted)]
        for sheet in untouched:
            del batch.sheets[sheet.pair_id]
        return len(untouched)

    def left_in(self, votes: pd.DataFrame) -> Mask:
        """Which of these rows are a model's boxes, with their class, at most nudged."""
        is_left = np.zeros(len(votes), bool)
        if self._by_pair:
            values = votes[["label", "cx", "cy", "w", "h"]].to_numpy(object)
            for pair_id, rows in votes.groupby("id").indices.items():
                if pair_id in self._by_pair:
                    is_left[rows] = self._are_models(str(pair_id), [Box(*row) for row in values[rows]])
        return is_left

    def _are_models(self, pair_id: str, boxes: Sequence[Box], *, of_any_class: bool = False) -> Mask:
        own, files = _Boxes.of(boxes, self._sizes[pair_id]), self._by_pair[pair_id].values()
        return np.asarray(np.hstack([own.near(one, _NUDGED_PX, of_any_class=of_any_class) for one in files]).any(1))

    def _is_untouched(self, sheet: Sheet, batch: Batch, has_voted: bool) -> bool:
        own, files = _Boxes.of(sheet.boxes, self._sizes[sheet.pair_id]), self._by_pair.get(sheet.pair_id)
        if files is None:  # the folder was made from another copy of the dataset
            return own.is_as_written
        is_other_work = bool(batch.slip and not batch.slip.suggested_by)
        if sheet.is_verified or (is_other_work and sheet.corrects):
            return False
        if sheet.file_digest in files:  # even if classes.txt was reordered since
            return True
        if sheet.bad_rows or not any(map(own.repeats, files.values())):
            return False
        # Who saves the model's boxes over their own earlier ones takes those back.
        return own.is_as_written or not (has_voted or is_other_work)


def counted_once(outcome: Outcome, drawn: Drawn, is_left: Mask, quorum: int | None) -> tuple[Outcome, Mask]:
    """People who leave one suggestion in are not several witnesses. Also gives the objects that only that kept.

    A box that someone drew anew gives the edges.
    """
    object_of, count = outcome.object_of, len(outcome.support)

    def tally(rows: Mask) -> Indices:
        return np.bincount(object_of[rows], minlength=count)

    left, is_winner = tally(is_left), drawn.label == outcome.label[object_of]
    echoes = np.maximum(left - 1, 0)
    lacks_majority = (2 * (outcome.support - echoes) <= outcome.voters - echoes) & (quorum is None)
    lacks_class = tally(~is_winner) >= tally(is_winner) - np.maximum(tally(is_winner & is_left) - 1, 0)
    is_contested = outcome.accepted & (echoes > 0) & (lacks_majority | lacks_class)
    is_redrawn = (left > 0) & (left < outcome.support)
    edges = np.where(is_redrawn[:, None], group_means(drawn.edges[~is_left], object_of[~is_left], count), outcome.edges)
    overlap, has_quorum = overlaps(drawn.edges, edges[object_of]), outcome.has_quorum & ~is_contested
    return replace(outcome, edges=edges, overlap=overlap, has_quorum=has_quorum), is_contested
