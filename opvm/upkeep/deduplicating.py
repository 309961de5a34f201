"""Marking the duplicates in a dataset. No file is ever deleted."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from opvm.arrays import Indices, Mask, Pixels
from opvm.curation.batches import for_each
from opvm.curation.hashes import best_few, is_flat, likeness, lookalikes
from opvm.curation.variety import most_varied, traits
from opvm.dataset.journal import read_decisions, standing
from opvm.dataset.layout import SPLITS
from opvm.dataset.settings import Settings
from opvm.dataset.status import WRITTEN, with_status
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.labels.boxes import Box
from opvm.progress import Progress, silent
from opvm.upkeep.options import require_count
from opvm.upkeep.outcomes import Deduplicated
from opvm.upkeep.pictures import StoredPair, in_shooting_order, stored_pairs, thumbnails_of
from opvm.upkeep.splitting import split_pairs
from opvm.upkeep.verifying import Contender, find_keepers

_LEAST_LIKENESS = 0.5
_HANDOUTS = "handouts"


def mark_afresh(writer: Writer, min_new_view: float | None, count: int | None, progress: Progress) -> Deduplicated:
    """Forget which of the stored pairs are duplicates, and decide again. The caller commits."""
    setting = min_new_view or _stored_setting(writer)
    decisions = standing(read_decisions(writer.path))
    pairs = _usable(with_status(writer.pairs.assign(duplicate_of=None), decisions))
    before = set(writer.pairs["id"][writer.pairs["status"] == "duplicate"])
    found = _duplicates(writer, pairs, np.ones(len(pairs), bool), setting, progress)
    if count is not None:
        spare = _least_varied(writer, pairs[~pairs["id"].isin(found.keys())], count, progress)
        found = {id_: spare.get(keeper, keeper) for id_, keeper in found.items()} | spare
    kept = [id_ for id_ in pairs["id"].tolist() if id_ not in found]
    _record(writer, found, cleared=kept)
    restored = [id_ for id_ in kept if id_ in before]
    if restored and writer.pairs["split"].notna().any():
        split_pairs(writer, progress=progress)
    return Deduplicated(len(pairs), len(kept), found, restored, setting)


def mark_duplicates(
    writer: Writer, new_ids: Collection[str], *, min_new_view: float | None = None, progress: Progress = silent
) -> dict[str, str]:
    """Mark the new pairs that repeat any other, and give each with its keeper. Older pairs stay as they are.

    A dataset's first flight costs nothing, since `select` has been through it. The caller commits.
    """
    pairs = _usable(writer.pairs)
    is_new = among(pairs["id"], new_ids).to_numpy()
    if not is_new.any() or (is_new.all() and pairs["source"].nunique() == 1):
        return {}
    order = np.argsort(is_new, kind="stable")
    setting = min_new_view or _stored_setting(writer)
    found = _duplicates(writer, pairs.iloc[order], is_new[order], setting, progress, afresh=False)
    _record(writer, found)
    return found


def keep_most_varied(
    writer: Writer, ids: Collection[str], count: int, *, progress: Progress = silent
) -> dict[str, str]:
    """Mark all but `count` of these pairs as duplicates of the likest that stays. The caller commits."""
    require_count(count)
    pairs = _usable(writer.pairs)
    found = _least_varied(writer, pairs[pairs["id"].isin(ids)], count, progress)
    _record(writer, found)
    return found


def _duplicates(
    writer: Writer, pairs: pd.DataFrame, may_go: Mask, setting: float, progress: Progress, *, afresh: bool = True
) -> dict[str, str]:
    thumbnails = thumbnails_of(writer, pairs, progress, verify=afresh)
    couples = lookalikes(thumbnails)
    if afresh:  # a hash does not survive more than a little drift
        later = np.arange(1, len(pairs))
        couples = np.unique(np.vstack([couples, np.column_stack([later, later - 1])]), axis=0)
    couples = couples[may_go[couples[:, 0]]]
    scores = likeness(thumbnails, couples, setting)
    scores[is_flat(thumbnails)[couples].all(axis=1)] = _LEAST_LIKENESS
    couples, scores = couples[scores >= _LEAST_LIKENESS], scores[scores >= _LEAST_LIKENESS]
    couples = couples[best_few(couples[:, 0], scores, len(couples))]
    involved = np.unique(couples)  # in a large dataset, a new flight meets few of the old pairs
    pairs, couples = pairs.iloc[involved], np.searchsorted(involved, couples)
    notes = writer.notebook.notes("comparisons")
    keepers = find_keepers(_contenders(writer, pairs, may_go[involved]), couples, setting, notes, progress)
    return _named(pairs["id"].tolist(), keepers)


def _least_varied(writer: Writer, pairs: pd.DataFrame, count: int, progress: Progress) -> dict[str, str]:
    if len(pairs) <= count:
        return {}
    ids, stored = pairs["id"].tolist(), stored_pairs(writer.path, pairs)
    notes = writer.notebook.notes("visible")

    def thumbnail(pair: StoredPair) -> Pixels:
        return notes.once(pair.stamp(), lambda: pair.thumbnail(pair.rgb_path))

    visible = np.array(for_each(thumbnail, stored, "Choosing", progress))
    points = traits(visible, thumbnails_of(writer, pairs, progress, verify=False))
    return _named(ids, most_varied(points, max(count, int(pairs["decision"].notna().sum())), _ranks(writer, pairs)))


def _contenders(writer: Writer, pairs: pd.DataFrame, may_go: Mask) -> list[Contender]:
    boxes: dict[str, list[Box]] = {id_: [] for id_ in pairs["id"][pairs["label_origin"].notna()].tolist()}
    own = writer.table("boxes")[among(writer.table("boxes")["id"], boxes.keys())]
    columns = (own[name].tolist() for name in ("id", "label", "cx", "cy", "w", "h"))
    for id_, *box in zip(*columns, strict=True):
        boxes[id_].append(Box(*box))
    flights = [name for name, source in writer.manifest.sources.items() if source.kind == "flight"]
    is_photo = pairs["source"].isin(flights) & pairs["rgb_time_s"].isna()
    is_safe = ~may_go | pairs["decision"].notna()
    stored, labels = stored_pairs(writer.path, pairs), [boxes.get(id_) for id_ in pairs["id"].tolist()]
    return list(map(Contender, stored, _ranks(writer, pairs).tolist(), is_safe.tolist(), is_photo.tolist(), labels))


def _ranks(writer: Writer, pairs: pd.DataFrame) -> Indices:
    """People's work counts first."""
    handed_out = writer.table(_HANDOUTS)["id"].tolist() if _HANDOUTS in writer.manifest.tables else []
    merits = [
        pairs["decision"].notna(),
        pairs["label_origin"].notna(),
        among(pairs["id"], handed_out),
        pairs["status"] == "kept",
        pairs["split"].isin(SPLITS),
    ]
    ranks: Indices = np.column_stack(merits) @ (1 << np.arange(len(merits)))[::-1]
    return ranks


def _record(writer: Writer, found: Mapping[str, str], cleared: Collection[str] = ()) -> None:
    pointers = writer.pairs[writer.pairs["duplicate_of"].isin(found.keys())]
    repointed = {id_: found[old] for id_, old in zip(pointers["id"], pointers["duplicate_of"], strict=True)}
    keepers = repointed | dict.fromkeys(cleared) | dict(found)
    writer.update_pairs({id_: {"duplicate_of": keeper} for id_, keeper in keepers.items()})


def _named(ids: Sequence[str], keepers: Indices) -> dict[str, str]:
    return {ids[index]: ids[keeper] for index, keeper in enumerate(keepers.tolist()) if keeper != index}


def _usable(pairs: pd.DataFrame) -> pd.DataFrame:
    return in_shooting_order(pairs[pairs["status"].isin(WRITTEN) & pairs["rgb_path"].notna()])


def _stored_setting(writer: Writer) -> float:
    return (writer.manifest.settings or Settings()).min_new_view
