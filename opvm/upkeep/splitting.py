"""Giving a dataset's pairs to train, val and test, so that no ground is seen from two of them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from opvm.arrays import Floats, Indices, Mask
from opvm.curation.batches import for_each
from opvm.curation.cutting import Goal, split_places
from opvm.curation.groups import Places, connected
from opvm.curation.splits import NAMES, OUT, numbered, require_seed, shares_of
from opvm.dataset import layout
from opvm.dataset.layout import SPLITS
from opvm.dataset.status import WRITTEN
from opvm.dataset.writing import Writer
from opvm.progress import Progress, silent
from opvm.upkeep.ground import FOUND_GROUP, named_scenes, places_of
from opvm.upkeep.outcomes import Split as Split
from opvm.upkeep.own_splits import due_a_split, set_own_split, with_own_split
from opvm.upkeep.pictures import in_shooting_order, stored_pairs
from opvm.upkeep.stored import is_readable
from opvm.upkeep.tallies import class_counts, pairs_by_split, tally
from opvm.yaml_files import validated

AT_A_CUT = "it overlaps both sides of a cut between two splits"
BRIDGES = "it shows the ground of two splits"

_HEIGHT_BANDS_M = (40, 70, 110, 160)
_CONDITION_WEIGHT = 0.4
_NOTABLE_MISS = 0.05
_CHOICES_KEY = "splitting"  # in opvm.yaml


class _Choices(BaseModel):
    ratios: list[float] = [7, 2, 1]
    seed: int = 0


def split_pairs(
    writer: Writer,
    *,
    labelled_only: bool = True,
    ratios: Sequence[float] | None = None,
    seed: int | None = None,
    reshuffle: bool = False,
    progress: Progress = silent,
) -> Split:
    """The same within a larger change. It reads no picture if no pair needs a split. The caller commits."""
    shares, seed = _settled(writer, ratios, seed)
    if reshuffle:
        writer.set_table("pairs", writer.pairs.assign(split=None, split_issue=None, group=named_scenes(writer.pairs)))
        for source in writer.manifest.sources.values():
            set_own_split(source, None)

    # Pairs that get no split still show how the others lie to each other.
    pairs = in_shooting_order(writer.pairs[writer.pairs["rgb_path"].notna()])
    is_new = due_a_split(pairs, writer.manifest, is_asked=not labelled_only).to_numpy()
    # The ratios are for the rest. Else a flight that joins a set with no val split would all go to val.
    extended = set(pairs["source"][is_new].unique())
    apart = [name for name in with_own_split(writer.manifest, "official", "user") if name not in extended]
    had_splits = bool(pairs["split"][~pairs["source"].isin(apart)].notna().any())
    excluded: dict[str, str] = {}
    if is_new.any():
        is_whole = _is_whole(writer, pairs)
        pairs, is_new = pairs[is_whole].reset_index(drop=True), is_new[is_whole]
        involved = is_new | pairs["split"].isin(SPLITS).to_numpy()
        noted = writer.notebook.notes("landmarks")
        places = places_of(writer.path, pairs, when_in_doubt=True, progress=progress, notes=noted)[involved]
        excluded = _assign(writer, pairs[involved], places, _goal(writer, pairs[involved], apart, shares), seed)

    usable = writer.pairs[writer.pairs["status"].isin(WRITTEN)]
    boxes, classes, shared = writer.table("boxes"), writer.manifest.classes, usable[~usable["source"].isin(apart)]
    notes = list(_misses(shared, class_counts(shared, boxes, classes), shares, had_splits=had_splits))
    notes += [] if labelled_only else _left_alone(usable, apart)
    return Split(int(is_new.sum()), pairs_by_split(usable), tally(usable, boxes, classes), excluded, notes)


def _settled(writer: Writer, ratios: Sequence[float] | None, seed: int | None) -> tuple[Floats, int]:
    extra = writer.manifest.model_extra
    assert extra is not None
    stored = validated(_Choices, extra.get(_CHOICES_KEY, {}), writer.path / layout.MANIFEST)
    choices = _Choices(
        ratios=stored.ratios if ratios is None else list(ratios), seed=stored.seed if seed is None else seed
    )
    shares = shares_of(choices.ratios)
    require_seed(choices.seed)
    if choices != stored:
        extra[_CHOICES_KEY] = choices.model_dump()
    return shares, choices.seed


def _is_whole(writer: Writer, pairs: pd.DataFrame) -> Mask:
    """False for a dropped pair with a broken image, since rejecting it is the way to go on without it."""
    is_whole = pairs["status"].isin(WRITTEN).to_numpy(bool, copy=True)
    dropped = stored_pairs(writer.path, pairs[~is_whole])
    is_whole[~is_whole] = for_each(
        lambda one: is_readable(one.rgb_path) and is_readable(one.ir_path), dropped, "", silent
    )
    return is_whole


def _assign(writer: Writer, pairs: pd.DataFrame, places: Places, goal: Goal, seed: int) -> dict[str, str]:
    given = numbered(pairs["split"])
    chosen, is_bridge = split_places(places, goal, given, seed)
    issues = np.where(chosen == OUT, np.where(is_bridge, BRIDGES, AT_A_CUT), "").tolist()
    columns = pairs["id"].tolist(), chosen.tolist(), issues, _group_names(pairs, places, chosen)
    changes = {
        id_: {"split": NAMES[number], "split_issue": issue or None, "group": group}
        for id_, number, issue, group in zip(*columns, strict=True)
    }
    writer.update_pairs(changes)
    return {id_: change["split_issue"] for id_, change in changes.items() if change["split_issue"]}


def _goal(writer: Writer, pairs: pd.DataFrame, apart: list[str], shares: Floats) -> Goal:
    is_usable = pairs["status"].isin(WRITTEN) & ~pairs["source"].isin(apart)
    is_kept = is_usable & (pairs["status"] == "kept")
    is_listed = next((one for one in (is_kept & pairs["label_origin"].notna(), is_kept) if one.any()), is_usable)
    bands = pd.cut(pairs["height_m"], [-np.inf, *_HEIGHT_BANDS_M, np.inf])
    kinds: list[tuple[pd.DataFrame, float]] = [
        (pd.DataFrame({"listed": is_listed, "usable": is_usable}), 1.0),
        (class_counts(pairs, writer.table("boxes"), writer.manifest.classes), 1.0),
        (pd.get_dummies(pairs["light"]), _CONDITION_WEIGHT),
        (pd.get_dummies(bands), _CONDITION_WEIGHT),
    ]
    counts = np.hstack([table.to_numpy(float) for table, _ in kinds]) * is_usable.to_numpy()[:, None]
    return Goal(counts, np.concatenate([np.full(table.shape[1], weight) for table, weight in kinds]), shares)


def _group_names(pairs: pd.DataFrame, places: Places, chosen: Indices) -> list[str | None]:
    """A group is named for its first pair. Excluded pairs lie between groups."""
    names = pd.Series(None, pairs.index, object)
    for number in range(len(SPLITS)):
        members: Mask = chosen == number
        names[members] = FOUND_GROUP + pairs["id"][members].groupby(connected(places[members])).transform("first")
    return [name if isinstance(name, str) else None for name in named_scenes(pairs).astype(object).fillna(names)]


def _misses(pairs: pd.DataFrame, counts: pd.DataFrame, shares: Floats, *, had_splits: bool) -> Iterator[str]:
    is_in = pairs["split"].isin(SPLITS)
    groups = pairs["group"].fillna(pairs["id"])[is_in]
    columns = {"The pairs": pd.Series(1, pairs.index)} | {f"The {name} boxes": counts[name] for name in counts}
    for subject, column in columns.items():
        if not (total := column[is_in].sum()):
            continue
        got = column.groupby(pairs["split"]).sum().reindex(SPLITS, fill_value=0).to_numpy() / total
        if np.abs(got - shares).max() <= _NOTABLE_MISS and got[shares > 0].all():
            continue
        by_group = column[is_in].groupby(groups).sum()
        holders, largest = int((by_group > 0).sum()), by_group.max() / total
        if had_splits:
            why = "pairs keep the split that they have, and new ones follow their ground (--reshuffle starts afresh)"
        elif total == 1:
            why = "there is only one"
        elif holders == 1:
            why = "they all lie on one piece of ground, which no cut can part at a fair cost. Add other scenes"
        elif total < 10:
            why = f"there are only {total}"
        else:
            why = f"they lie in {holders} groups of shared ground, and one holds {largest:.0%} of them"
        yield f"{subject} are shared {_percents(got)}, not {_percents(shares)}: {why}."


def _left_alone(pairs: pd.DataFrame, sources: list[str]) -> Iterator[str]:
    for name in sources:
        unlisted = int(pairs["split"][pairs["source"] == name].isna().sum())
        rest = f", which leaves out {unlisted:,} of its pairs" * bool(unlisted)
        yield f"{name} keeps the split that it came with{rest}. --reshuffle splits it by the ratios."


def _percents(shares: Floats) -> str:
    return ":".join(f"{100 * share:.0f}" for share in shares)
