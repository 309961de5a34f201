"""What each split holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opvm.dataset.layout import SPLITS

if TYPE_CHECKING:  # an unchanged rerun prints its table without it
    import pandas as pd

UNSPLIT = "unsplit"
ROWS = (*SPLITS, "excluded", UNSPLIT)


def class_counts(pairs: pd.DataFrame, boxes: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Boxes of each class, with a row for each of the pairs."""
    counts = boxes.groupby(["id", "label"]).size().unstack(fill_value=0)
    return counts.reindex(index=pairs["id"], columns=classes, fill_value=0).set_axis(pairs.index).astype(int)


def tally(pairs: pd.DataFrame, boxes: pd.DataFrame, classes: list[str]) -> dict[str, dict[str, int]]:
    """Boxes by split and class."""
    sums = class_counts(pairs, boxes, classes).groupby(pairs["split"].fillna(UNSPLIT)).sum()
    return {split: {name: int(sums[name].get(split, 0)) for name in classes} for split in ROWS}


def pairs_by_split(pairs: pd.DataFrame) -> dict[str, int]:
    counts = pairs["split"].fillna(UNSPLIT).value_counts()
    return {split: int(counts.get(split, 0)) for split in ROWS}


def table_lines(pairs: dict[str, int], boxes: dict[str, dict[str, int]]) -> list[str]:
    """For the terminal: a column for each split, and a row for the pairs and for each class."""
    shown = [split for split in ROWS if split in SPLITS or pairs[split]]
    rows = [("", shown), ("pairs", [f"{pairs[split]:,}" for split in shown])]
    rows += [(name, [f"{boxes[split][name]:,}" for split in shown]) for name in boxes[UNSPLIT]]
    width = max(len(name) for name, _ in rows)
    return [f"{name:<{width}}" + "".join(f"{cell:>10}" for cell in cells) for name, cells in rows]
