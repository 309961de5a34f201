"""A pair's status, derived from what each stage found and from people's decisions, which win."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from opvm.dataset.journal import Decision, unfinished
from opvm.dataset.tables import among

STATUSES = ("kept", "review", "duplicate", "low_quality", "rejected")
WRITTEN = ("kept", "review")


def with_status(pairs: pd.DataFrame, decisions: Mapping[str, list[Decision]]) -> pd.DataFrame:
    said = {pair: {decision.action for decision in words} for pair, words in decisions.items()}
    decision = pairs["id"].map({pair: min(both) if len(both) == 1 else "disputed" for pair, both in said.items()})
    by = pairs["id"].map({pair: ", ".join(word.by for word in words) for pair, words in decisions.items()})
    decision, by = decision.astype(pairs["id"].dtype), by.astype(pairs["id"].dtype)
    has_images = pairs["rgb_path"].notna()
    # An accept vouches only for what its reviewer could see.
    seen = pairs["id"].map({pair: max(word.generation for word in words) for pair, words in decisions.items()})
    is_unseen = pairs["label_issue"].notna() & (seen.astype(float) < pairs["label_issue_since"].astype(float))
    edited = pairs[among(pairs["id"], [pair for pair, words in decisions.items() if words[0].needs])]
    delays = {
        pair: unfinished(decisions[pair], edits) for pair, edits in zip(edited["id"], edited["edits"], strict=True)
    }
    delay = pairs["id"].map(delays) if delays else pd.Series(None, pairs.index, object)
    rules = [  # the first that holds decides
        (decision == "reject", "rejected", "rejected by " + by),
        ((decision == "disputed") & has_images, "review", "reviewers disagree: " + by),
        (is_unseen & has_images, "review", pairs["label_issue"]),
        (delay.notna() & has_images, "review", delay),
        ((decision == "accept") & has_images, "kept", "accepted by " + by),
        (pairs["skipped"].notna(), "rejected", pairs["skipped"]),
        (pairs["quality_issue"].notna(), "low_quality", pairs["quality_issue"]),
        (pairs["duplicate_of"].notna(), "duplicate", "duplicate of " + pairs["duplicate_of"]),
        (pairs["verdict"] == "reject", "rejected", pairs["registration_issue"]),
        (pairs["verdict"] == "review", "review", pairs["registration_issue"]),
        (pairs["sync_issue"].notna(), "review", pairs["sync_issue"]),
        (pairs["label_issue"].notna(), "review", pairs["label_issue"]),
    ]
    holds = [rule[0].to_numpy(bool) for rule in rules]
    status = np.select(holds, [rule[1] for rule in rules], "kept")
    reason = np.select(holds, [rule[2].to_numpy(object) for rule in rules], "")
    derived = pd.DataFrame({"status": status, "reason": reason}, pairs.index).astype(pairs["id"].dtype)
    return pairs.assign(status=derived["status"], reason=derived["reason"], decision=decision, decided_by=by)
