"""Dark pairs whose aircraft had no known rig. The dataset holds their originals until a later flight gives one."""

import pandas as pd

from opvm.building.captures import Capture, PhotoFrames
from opvm.building.job import Job
from opvm.building.registering import plan
from opvm.building.rigs import key_of, lenders_for
from opvm.building.storing import store_all
from opvm.dataset.holding import held_originals

_DERIVED = ("status", "reason", "preview_path")


def waiting_pairs(pairs: pd.DataFrame, rigs_to_find: list[str]) -> pd.DataFrame:
    return pairs[pairs["rig"].isin(rigs_to_find) & pairs["duplicate_of"].isna() & pairs["quality_issue"].isna()]


def register_waiting(job: Job) -> list[str]:
    """Gives the ids of the pairs that got a rig."""
    writer, rigs = job.writer, job.writer.manifest.rigs
    done = []
    for name in [name for name, rig in rigs.items() if not rig.transform and lenders_for(key_of(rig), rigs.values())]:
        captures, used = [], []
        for pair in waiting_pairs(writer.pairs, [name]).to_dict("records"):
            if originals := held_originals(writer.path, pair["id"]):
                row = {str(column): value for column, value in pair.items() if column not in _DERIVED}
                row = {column: value for column, value in row.items() if pd.isna(value) is not True}
                captures.append(
                    Capture(row, key_of(rigs[name])[0], PhotoFrames(*(job.shelf.dataset / one for one in originals)))
                )
                used += [*originals, pair["preview_path"]]
        rows = store_all(job, plan(job, rigs[name].source, captures))
        changes = {row["id"]: {"preview_path": None} | row for row in rows}
        others = writer.pairs["id"][(writer.pairs["rig"] == name) & ~writer.pairs["id"].isin(changes.keys())]
        writer.update_pairs(changes | {pair_id: {"rig": None} for pair_id in others})
        writer.discard([path for path in used if path not in {row.get("preview_path") for row in rows}])
        del rigs[name]
        done += list(changes)
    return done
