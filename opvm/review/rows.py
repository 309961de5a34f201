"""A pair's row in plain values, and what can be read off it."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from opvm.dataset.journal import Decision, edits_in
from opvm.dataset.reading import Dataset

Row = dict[str, Any]


def row_of(data: Dataset, pair_id: str) -> Row:
    """None stands for every kind of missing value."""
    return {column: None if pd.isna(value) is True else value for column, value in data.pair(pair_id).items()}


def geometry_of(pair: Mapping[str, Any]) -> str:
    """A short text that changes whenever one of the pair's images moves."""
    numbers = [pair[column] for column in ("transform", "crop", "rgb_correction") if pair[column] is not None]
    return f"{zlib.crc32(np.concatenate([[pair['rgb_path'] is None], *numbers], dtype=float).tobytes()):08x}"


def waiting_edits(pair: Mapping[str, Any], made: Iterable[Decision]) -> list[Decision]:
    """The decisions whose mend or choice no writer has come to yet."""
    done = {edit.step for edit in edits_in(pair["edits"])}
    return [decision for decision in made if decision.edits and decision.step not in done]
