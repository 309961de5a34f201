"""Splits that came with a source, and what may add pairs to them."""

from typing import Literal

import pandas as pd

from opvm.dataset.manifest import Manifest, Source
from opvm.dataset.status import WRITTEN

# Scores on an official split compare with the papers' only while nothing is added to it. A user's own split, or
# their wish for none, gives way to `opvm split`. No build or import adds to either.
OwnSplit = Literal["official", "user"]

KEY = "own_split"  # in a source's details


def set_own_split(source: Source, kind: OwnSplit | None) -> None:
    if kind:
        source.details[KEY] = kind
    else:
        source.details.pop(KEY, None)


def with_own_split(manifest: Manifest, *kinds: OwnSplit) -> list[str]:
    return [name for name, source in manifest.sources.items() if source.details.get(KEY) in kinds]


def due_a_split(pairs: pd.DataFrame, manifest: Manifest, *, is_asked: bool) -> "pd.Series[bool]":
    """The pairs that `opvm split` would assign, or else those that a build or an import would."""
    is_due = pairs["status"].isin(WRITTEN) & pairs["rgb_path"].notna() & pairs["split"].isna()
    if is_asked:
        return is_due & ~pairs["source"].isin(with_own_split(manifest, "official"))
    return is_due & pairs["label_origin"].notna() & ~pairs["source"].isin(with_own_split(manifest, "official", "user"))
