"""A dataset and its journals as they stand, kept in memory so that no request has to read either whole."""

import threading
from bisect import insort
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from opvm.dataset import journal, layout
from opvm.dataset.journal import Decision
from opvm.dataset.reading import Dataset
from opvm.dataset.status import with_status

_DERIVED = ("status", "reason", "decision")


class Desk:
    """Use it inside `current()`, which takes in what other processes have done."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.made: dict[str, list[Decision]] = {}  # for each pair, what was not undone
        self.words: dict[str, list[Decision]] = {}  # and what of that counts
        self.steps: dict[str, dict[str, list[str]]] = {}  # for each reviewer, the pairs of each step, oldest first
        self._outdated: set[str] = set()  # pairs whose status has not followed their decisions yet
        self._timed: dict[str, list[tuple[datetime, Decision]]] = {}
        self._follower = journal.Follower(path)
        self._lock = threading.RLock()
        self._follow()
        self._load()
        self._outdated = set()

    @contextmanager
    def current(self) -> Iterator["Desk"]:
        with self._lock:
            self._follow()
            if self._stamp != self._manifest_stamp():
                self._load()
            elif self._outdated:
                self._restate(self._outdated)
            self._outdated = set()
            yield self

    def record(self, reviewer: str, decisions: Sequence[Decision]) -> None:
        journal.record(self.path, reviewer, decisions)
        self._follow()  # statuses wait for the next `current()`, as the reviewer is waiting now

    def pairs(self) -> pd.DataFrame:
        return self.data.pairs.assign(**{name: values.copy() for name, values in self.now.items()})

    def _manifest_stamp(self) -> tuple[int, int]:
        stat = (self.path / layout.MANIFEST).stat()
        return stat.st_ino, stat.st_mtime_ns

    def _load(self) -> None:
        stamp = self._manifest_stamp() if (self.path / layout.MANIFEST).is_file() else (0, 0)
        self.data, self._stamp = Dataset.open(self.path), stamp
        pairs = self.data.pairs
        self.ids: list[str] = pairs["id"].tolist()
        self.places = {pair_id: place for place, pair_id in enumerate(self.ids)}
        self.now = {name: pairs[name].to_numpy(object, copy=True) for name in _DERIVED}
        undecided = with_status(pairs, {}) if self.words else pairs
        self.undecided = {name: undecided[name].to_numpy(object, copy=True) for name in ("status", "reason")}
        urgency = np.nan_to_num(pairs["error_px"].to_numpy(float), nan=-1)
        self.worst_first = np.lexsort((-urgency, self.undecided["status"] != "review"))

    def _follow(self) -> None:
        changed = set()
        for entry in self._follower.news():
            decision = entry[1]
            insort(self._timed.setdefault(decision.id, []), entry, key=lambda one: one[0])
            changed.add(decision.id)
            steps = self.steps.setdefault(decision.by, {})
            if decision.action == "undo":
                steps.pop(decision.step, None)
            elif decision.step:
                steps.setdefault(decision.step, []).append(decision.id)
        decisions = [decision for pair_id in changed for _, decision in self._timed[pair_id]]
        self.made |= journal.not_undone(decisions)
        for pair_id in changed:
            self.words.pop(pair_id, None)
        self.words |= journal.standing(decisions)
        self._outdated |= changed

    def _restate(self, ids: Collection[str]) -> None:
        places = [self.places[pair_id] for pair_id in ids if pair_id in self.places]
        rows = with_status(self.data.pairs.iloc[places], {id_: self.words[id_] for id_ in ids if id_ in self.words})
        for name, values in self.now.items():
            values[places] = rows[name].to_numpy(object)
