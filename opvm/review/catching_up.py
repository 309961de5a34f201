"""Bring a dataset in line with its journals. A mend or a choice is safe there until a writer is free to do this."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from opvm.dataset.journal import EDITS, Decision, Edit, edits_in, not_undone, read_decisions
from opvm.dataset.offsets import has_outdated_offsets
from opvm.dataset.reading import Dataset
from opvm.dataset.writing import Writer, writing
from opvm.errors import OpvmError
from opvm.review.rows import Row, row_of, waiting_edits

if TYPE_CHECKING:
    from opvm.upkeep.moving import Pinned

History = Mapping[str, Sequence[Decision]]


def catch_up(dataset: str | os.PathLike[str]) -> None:
    """Carry out the mends and choices that wait, take back those that were undone, and refresh the lists."""
    with writing(Path(dataset), "review") as writer:
        catch_up_within(writer)


def catch_up_within(writer: Writer) -> None:
    """The same for a writer with nothing uncommitted. It commits."""
    # One change to a pair at a time, since the next starts from the images that this one leaves.
    while behind := pairs_behind(writer.pairs, history := not_undone(read_decisions(writer.path))):
        _advance(writer, behind, history)
        writer.commit()
    if has_outdated_offsets(writer.pairs):
        _measure_objects(writer, ())
        writer.commit()
    if lack_a_split(writer.pairs):
        from opvm.upkeep.splitting import split_pairs

        split_pairs(writer)
        writer.commit()


def pairs_behind(pairs: pd.DataFrame, history: History) -> list[str]:
    edited = pairs.loc[pairs["edits"].notna(), ["id", "edits"]]
    done = {pair_id: {edit.step for edit in edits_in(edits)} for pair_id, edits in edited.itertuples(False, None)}
    wanted = {id_: steps for id_, made in history.items() if (steps := {one.step for one in made if one.edits})}
    behind = [id_ for id_ in done | wanted if done.get(id_, set()) != wanted.get(id_, set())]
    return pairs["id"][pairs["id"].isin(behind)].tolist() if behind else []


def lack_a_split(pairs: pd.DataFrame) -> bool:
    """Whether a labelled pair was restored that `opvm split` had passed over."""
    was_dropped = pairs["duplicate_of"].notna() | pairs["quality_issue"].notna()
    is_back = was_dropped & (pairs["status"] == "kept") & pairs["label_origin"].notna()
    return bool((is_back & pairs["split"].isna()).any() and pairs["split"].notna().any())


def _advance(writer: Writer, ids: Sequence[str], history: History) -> None:
    from opvm.upkeep.moving import pinned_images

    data, pins, changes = writer.snapshot(), pinned_images(writer), {}
    for pair_id in ids:
        pair, made = row_of(data, pair_id), history.get(pair_id, ())
        edits = edits_in(pair["edits"])
        if undone := [edit for edit in edits if edit.step not in {decision.step for decision in made}]:
            edits.remove(undone[-1])
            columns = _take_back(writer, pair, undone[-1], pins.get(pair_id))
        else:
            columns, edit = _carry_out(writer, data, pair, waiting_edits(pair, made)[0], pins.get(pair_id))
            edits.append(edit)
        changes[pair_id] = columns | {
            "edits": EDITS.dump_json(edits, exclude_defaults=True).decode() if edits else None
        }
    writer.update_pairs(changes)
    _measure_objects(writer, ids)


def _measure_objects(writer: Writer, ids: Sequence[str]) -> None:
    from opvm.upkeep.object_offsets import measure_offsets

    measure_offsets(writer, ids)


def _carry_out(writer: Writer, data: Dataset, pair: Row, decision: Decision, pinned: "Pinned") -> tuple[Row, Edit]:
    from opvm.review import choosing, mending

    try:
        if decision.choice:
            return {}, choosing.carry_out(writer, pair, decision)
        return mending.carry_out(writer, data, pair, decision, pinned)
    except OpvmError as error:
        return {}, Edit(step=decision.step, problem=str(error))


def _take_back(writer: Writer, pair: Row, edit: Edit, pinned: "Pinned") -> Row:
    from opvm.review import choosing, mending

    if edit.ballot is not None:
        return choosing.take_back(writer, pair, edit)
    if edit.after and not mending.why_it_stays(pair, edit, pinned):
        with suppress(FileNotFoundError, OpvmError):  # someone cleared the copies away, so the mend stays
            return mending.take_back(writer, pair, edit)
    return {}
