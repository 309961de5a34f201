"""Each annotator's stored labels. A ballot is one person's word on one pair, and its boxes are the votes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.labels.boxes import Box

IMPORTED = "(imported)"  # the annotators of labels that reached the dataset without a merge
EDITED_IN_PLACE = "(edited in place)"

IMAGE_OF_VIEW = {"visible": "rgb", "thermal": "ir", "both": "both"}  # as in `labelled_on`
BOX_COLUMNS = list(Box._fields)


class Ballot(NamedTuple):
    id: str
    annotator: str
    corrects: bool
    boxes: list[Box]
    complete: bool = True  # false if a row could not be read, so a box that it lacks may have been meant
    view: str | None = None
    folder: str | None = None


class Stored(NamedTuple):
    changed: list[Ballot]
    replaced: list[Ballot]  # those of them that took the place of an earlier one


def boxes_by(table: pd.DataFrame, key: str, values: Collection[object]) -> dict[object, list[Box]]:
    """The rows of a table of boxes, for each of the values of its column `key`."""
    found: dict[object, list[Box]] = {value: [] for value in values}
    chosen = table[among(table[key], found.keys())]
    for value, label, cx, cy, w, h, corners in zip(*(chosen[one].tolist() for one in (key, *BOX_COLUMNS)), strict=True):
        found[value].append(Box(label, cx, cy, w, h, None if corners is None else tuple(corners.tolist())))
    return found


def current_ballots(writer: Writer, ids: Collection[str]) -> dict[int, Ballot]:
    """By their numbers, oldest first."""
    table = writer.table("ballots")
    table = table[table["current"] & among(table["id"], ids)].astype(object)
    table = table.where(table.notna(), None)
    boxes = boxes_by(writer.table("votes"), "ballot", table["ballot"].tolist())
    table["boxes"] = pd.Series(list(boxes.values()), table.index, object)
    rows = zip(*(table[column].tolist() for column in Ballot._fields), strict=True)
    return dict(zip(table["ballot"].tolist(), map(Ballot._make, rows), strict=True))


def store_ballots(writer: Writer, ballots: Iterable[Ballot], earlier: dict[int, Ballot]) -> Stored:
    """Each takes the place of its annotator's earlier one on that pair, which stays in the tables without counting.

    `earlier` are the `current_ballots` of these pairs.
    """
    numbers = {ballot[:3]: number for number, ballot in earlier.items()}
    stored, outdated = Stored([], []), []
    for ballot in {ballot[:3]: ballot for ballot in ballots}.values():
        if (number := numbers.get(ballot[:3])) is not None:
            if (set(ballot.boxes), ballot.complete) == (set(earlier[number].boxes), earlier[number].complete):
                continue
            outdated.append(number)
            stored.replaced.append(ballot)
        stored.changed.append(ballot)
    if stored.changed:
        table = writer.table("ballots")
        new = pd.DataFrame(stored.changed).assign(ballot=len(table) + np.arange(len(stored.changed)), current=True)
        writer.set_table("ballots", table.assign(current=table["current"] & ~table["ballot"].isin(outdated)))
        writer.add_rows("ballots", new.drop(columns="boxes"))
        owners = new[["id", "ballot"]].take(np.repeat(np.arange(len(new)), new["boxes"].map(len).to_numpy(int)))
        votes = pd.DataFrame([box for ballot in stored.changed for box in ballot.boxes], columns=BOX_COLUMNS)
        writer.add_rows("votes", pd.concat([votes, owners.reset_index(drop=True)], axis=1))
    return stored
