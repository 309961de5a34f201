"""Deciding, on the pictures themselves, which candidates really are duplicates."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from opvm.arrays import Indices
from opvm.curation.changes import compare
from opvm.curation.glances import View, is_sharper
from opvm.dataset.notes import Notes
from opvm.labels.boxes import Box
from opvm.parallel import in_parallel, stop_if_abandoned
from opvm.progress import Progress
from opvm.upkeep.pictures import StoredPair

_MOST_TRIES = 3
_VIEWS_HELD = 128  # by each thread


@dataclass(frozen=True)
class Contender:
    stored: StoredPair
    rank: int  # of two duplicates, the higher stays
    is_safe: bool  # it stays whatever repeats it
    is_photo: bool
    boxes: Sequence[Box] | None  # None: not labelled


@dataclass(frozen=True)
class _Unread:
    """Reads each camera's view when it is asked for. Mostly the thermal one settles it."""

    stored: StoredPair
    read: Callable[[StoredPair, Path], View]

    @property
    def rgb(self) -> View:
        return self.read(self.stored, self.stored.rgb_path)

    @property
    def ir(self) -> View:
        return self.read(self.stored, self.stored.ir_path)


@dataclass(eq=False)
class _Run:
    first: int
    best: int


def find_keepers(
    pairs: Sequence[Contender], candidates: Indices, min_new_view: float, notes: Notes, progress: Progress
) -> Indices:
    """For each pair, the one that is kept in its place, or itself. Candidates are rows of (later, earlier)."""
    earlier: dict[int, list[int]] = defaultdict(list)
    for late, early in candidates.tolist():
        earlier[late].append(early)
    graph = coo_array((np.ones(len(candidates)), tuple(candidates.T)), shape=(len(pairs), len(pairs)))
    cluster_of = connected_components(graph, directed=False)[1]
    clusters: dict[int, list[int]] = defaultdict(list)
    involved = np.unique(candidates).tolist()
    for index in involved:
        clusters[cluster_of[index]].append(index)
    keepers, done = np.arange(len(pairs)), 0
    for found in in_parallel(lambda some: _Judge(pairs, min_new_view, notes).keepers(some, earlier), clusters.values()):
        for index, keeper in found.items():
            keepers[index], done = keeper, done + 1
            progress("Comparing", done, len(involved))
    return keepers


class _Judge:
    def __init__(self, pairs: Sequence[Contender], min_new_view: float, notes: Notes) -> None:
        self._pairs, self._min_new_view, self._notes = pairs, min_new_view, notes
        self._read = lru_cache(_VIEWS_HELD)(StoredPair.view)

    def keepers(self, members: Sequence[int], earlier: Mapping[int, Sequence[int]]) -> dict[int, int]:
        run_of: dict[int, _Run] = {}
        for index in members:
            stop_if_abandoned()  # a whole flight can be one cluster
            runs = list(dict.fromkeys(run_of[other] for other in earlier.get(index, ())))[:_MOST_TRIES]
            run_of[index] = next((run for run in runs if self._joins(run, index)), _Run(index, index))
        return {index: run.best for index, run in run_of.items()}

    def _joins(self, run: _Run, index: int) -> bool:
        new, best = self._pairs[index], self._pairs[run.best]
        if (new.is_safe and best.is_safe) or not self._repeats(best, new):
            return False
        must_stay = new.is_safe or (new.rank > best.rank and not best.is_safe)
        may_stay = new.rank == best.rank and not best.is_safe and self._is_sharper(new, best)
        # It takes over only if it also stands for the run's first pair, so slow drift cannot chain.
        if (must_stay or may_stay) and (run.best == run.first or self._repeats(new, self._pairs[run.first])):
            run.best = index
            return True
        return not must_stay

    def _repeats(self, kept: Contender, new: Contender) -> bool:
        if not _labels_agree(kept.boxes, new.boxes, self._min_new_view):
            return False
        if _are_copies(kept.stored, new.stored):
            return _labels_agree(kept.boxes, new.boxes, 0)
        comparison = self._notes.once(
            ("change", self._min_new_view, kept.stored.stamp(), new.stored.stamp()),
            lambda: compare(self._views(kept), self._views(new), min_new_view=self._min_new_view),
        )
        is_duplicate = comparison.is_duplicate(self._min_new_view, photos=new.is_photo)
        return is_duplicate and _labels_agree(kept.boxes, new.boxes, comparison.new_view)

    def _is_sharper(self, pair: Contender, other: Contender) -> bool:
        return not _are_copies(pair.stored, other.stored) and self._notes.once(
            ("sharpness", pair.stored.stamp(), other.stored.stamp()),
            lambda: is_sharper(self._views(pair), self._views(other)),
        )

    def _views(self, pair: Contender) -> _Unread:
        return _Unread(pair.stored, self._read)


def _are_copies(first: StoredPair, second: StoredPair) -> bool:
    return all(
        a.stat().st_size == b.stat().st_size and a.read_bytes() == b.read_bytes()
        for a, b in ((first.ir_path, second.ir_path), (first.rgb_path, second.rgb_path))
    )


def _labels_agree(first: Sequence[Box] | None, second: Sequence[Box] | None, drift: float) -> bool:
    """Box for box, as nearly as two people draw them and the view drifted. No labels contradict none."""
    if first is None or second is None:
        return True
    if len(first) != len(second) or not first:
        return len(first) == len(second)
    a, b = (np.array([(box.cx, box.cy, box.w, box.h) for box in boxes]) for boxes in (first, second))
    play = 0.3 * np.tile(np.maximum(a[:, None, 2:], b[:, 2:]), 2) + [drift, drift, 0, 0]
    fits = (np.abs(a[:, None] - b) <= play).all(axis=2)
    fits &= np.array([[one.label == other.label for other in second] for one in first])
    return bool(fits[linear_sum_assignment(fits, maximize=True)].all())
