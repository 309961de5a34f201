"""Label disputes: what there is to choose from, and storing a choice as a correction, which later votes respect."""

import json

import pandas as pd

from opvm.annotating.ballots import IMAGE_OF_VIEW, Ballot, boxes_by, store_ballots
from opvm.annotating.tallying import MERGED, tally
from opvm.dataset.journal import Decision, Edit
from opvm.dataset.reading import Dataset
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.labels.boxes import Box
from opvm.review.rows import Row

RELABELLED_SINCE = "The pair's labels changed meanwhile. Look at it again."
_OUTCOME = ("boxes", "disputes")


def dispute_of(data: Dataset, pair: Row) -> Row | None:
    """Each annotator's boxes, and the objects that the vote left out, with the classes that they were given."""
    if not pair["label_issue"] or pair["label_origin"] != MERGED:
        return None
    ballots, votes, disputes = (
        table[table["id"] == pair["id"]] for table in map(data.table, ("ballots", "votes", "disputes"))
    )
    ballots = ballots[ballots["current"]].sort_values("annotator")
    drawn = boxes_by(votes, "ballot", ballots["ballot"].tolist())
    votes = votes[votes["ballot"].isin(drawn.keys())]
    boxes = boxes_by(disputes, "object", disputes["object"].tolist())
    return {
        "annotators": [
            {"name": name, "boxes": its} for name, its in zip(ballots["annotator"], drawn.values(), strict=True)
        ],
        "objects": [
            {
                "box": boxes[number][0],
                "support": int(support),
                "voters": int(voters),
                "labels": sorted({label, *votes["label"][votes["object"] == number]}),
            }
            for number, label, support, voters in disputes[["object", "label", "support", "voters"]].itertuples(
                False, None
            )
        ],
    }


def carry_out(writer: Writer, pair: Row, decision: Decision) -> Edit:
    pair_id, choice = pair["id"], decision.choice
    assert choice
    if choice.seen != pair["label_digest"] or pair["label_origin"] != MERGED:
        raise OpvmError(RELABELLED_SINCE)
    before = {name: _records(writer.table(name), pair_id) for name in _OUTCOME} | {"issue": pair["label_issue"]}
    edit = Edit(step=decision.step, ballot=len(writer.table("ballots")), before=before)
    view = next((view for view, image in IMAGE_OF_VIEW.items() if image == pair["labelled_on"]), None)
    store_ballots(writer, [Ballot(pair_id, f"{decision.by} (review)", True, choice.boxes, view=view)], {})
    tally(writer, [pair_id], quorum=None)
    writer.update_pairs({pair_id: {"labelled_on": pair["labelled_on"]}})  # choosing draws nothing
    return edit


def take_back(writer: Writer, pair: Row, edit: Edit) -> Row:
    """Gives the columns to update."""
    pair_id, ballots, is_merged = pair["id"], writer.table("ballots"), pair["label_origin"] == MERGED
    is_others = (ballots["ballot"] != edit.ballot).to_numpy(bool)
    writer.set_table("ballots", ballots.assign(current=ballots["current"] & is_others))
    tally(writer, [pair_id], quorum=None, held=[] if is_merged else [pair_id])
    if not is_merged or ballots["ballot"][ballots["id"] == pair_id].max() != edit.ballot:
        return {}
    # No labels came since, so the old outcome holds, and it may have had a quorum of its own.
    writer.set_labels({pair_id: [Box(*(row[name] for name in Box._fields)) for row in edit.before["boxes"]]}, MERGED)
    writer.add_rows("disputes", edit.before["disputes"], replacing=writer.table("disputes")["id"] == pair_id)
    return {"label_issue": edit.before["issue"], "label_issue_since": writer.manifest.generation + 1}


def _records(table: pd.DataFrame, pair_id: str) -> list[Row]:
    records: list[Row] = json.loads(table[table["id"] == pair_id].to_json(orient="records", double_precision=15))
    return records
