"""Which pairs a reviewer is shown, and in what order."""

import time
from typing import Literal

import numpy as np
from pydantic import BaseModel

from opvm.annotating.sharing import share_out
from opvm.arrays import Mask
from opvm.dataset.journal import WAITING
from opvm.dataset.status import WRITTEN
from opvm.review.desk import Desk

ListName = Literal["share", "all", "disagreements", "labels", "unregistered", "duplicates", "quality", "rejected"]
NONE = "(none)"  # the filter value for an empty column
_ABSENT_AFTER_S = 180


class Filters(BaseModel):
    list: ListName = "share"
    verdict: str = ""
    source: str = ""
    split: str = ""
    light: str = ""
    unseen: bool = False


class Team:
    """Those named at the start, and whoever has the page open."""

    def __init__(self, named: list[str], overlap: float) -> None:
        self.named, self.overlap = named, overlap
        self._heard: dict[str, float] = {}

    def members(self, asking: str) -> list[str]:
        now = self._heard[asking] = time.monotonic()
        return sorted({*self.named, *(name for name, at in list(self._heard.items()) if now - at < _ABSENT_AFTER_S)})


def lists_of(desk: Desk) -> dict[ListName, Mask]:
    pairs, status = desk.data.pairs, desk.now["status"]
    is_written, in_review = np.isin(desk.undecided["status"], WRITTEN), status == "review"
    by_people = desk.now["decision"] == "reject"
    unregistered = (status == "rejected") & ~by_people & pairs["skipped"].isna().to_numpy()
    return {
        "share": is_written,
        "all": is_written | in_review | (status == "kept"),
        "disagreements": desk.now["decision"] == "disputed",
        "labels": in_review & pairs["label_issue"].notna().to_numpy(),
        "unregistered": unregistered,
        "duplicates": status == "duplicate",
        "quality": status == "low_quality",
        "rejected": (status == "rejected") & ~unregistered,
    }


def queue(desk: Desk, filters: Filters, reviewer: str, team: Team) -> list[str]:
    """Pairs in review come first, and then the largest errors."""
    chosen = lists_of(desk)[filters.list]
    if filters.list == "share":
        chosen = _share(desk, chosen, reviewer, team)
    for column in ("verdict", "source", "split", "light"):
        if wanted := getattr(filters, column):
            chosen = chosen & (desk.data.pairs[column].fillna(NONE) == wanted).to_numpy()
    if filters.unseen and filters.list in ("share", "all"):
        chosen = chosen & ~_among(desk, [id_ for id_ in desk.words if has_seen(desk, id_, reviewer)])
    return [desk.ids[place] for place in desk.worst_first[chosen[desk.worst_first]].tolist()]


def has_seen(desk: Desk, pair_id: str, reviewer: str) -> bool:
    return any(word.by == reviewer for word in desk.words.get(pair_id, ())) and not _is_open_again(desk, pair_id)


def _is_open_again(desk: Desk, pair_id: str) -> bool:
    """It was accepted, and yet is in review: new labels came, or its mend could not be carried out."""
    place = desk.places.get(pair_id)
    if place is None or (desk.now["status"][place], desk.now["decision"][place]) != ("review", "accept"):
        return False
    return not desk.now["reason"][place].startswith(WAITING)


def _share(desk: Desk, is_written: Mask, reviewer: str, team: Team) -> Mask:
    """The rotation follows the table, so everyone works out the same shares whatever has been decided."""
    members = team.members(reviewer)
    mine, common = is_written, set[str]()
    if len(members) > 1:
        shares = share_out([desk.ids[place] for place in np.flatnonzero(is_written)], members, overlap=team.overlap)
        mine, common = _among(desk, shares[reviewer]), set(shares[members[0]]).intersection(shares[members[1]])
    own, taken = [], []
    for pair_id, words in desk.words.items():
        if any(word.by == reviewer for word in words):
            own.append(pair_id)
        elif not _is_open_again(desk, pair_id) and (pair_id not in common or len(words) > 1 or words[0].settles):
            taken.append(pair_id)
    return (mine & ~_among(desk, taken)) | (is_written & _among(desk, own))


def _among(desk: Desk, ids: list[str]) -> Mask:
    mask = np.zeros(len(desk.ids), bool)
    mask[[desk.places[pair_id] for pair_id in ids if pair_id in desk.places]] = True
    return mask
