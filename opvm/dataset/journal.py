"""Reviewers' decisions: a file each, only ever appended to, so they need no lock."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from opvm.dataset import layout

Action = Literal["accept", "reject", "undo"]


class Decision(BaseModel):
    id: str
    action: Action
    by: str
    at: AwareDatetime
    generation: int  # of the dataset that the reviewer saw
    settles: bool = False  # overrules what others decided before
    note: str = ""


def record(folder: Path, reviewer: str, decisions: Iterable[Decision]) -> None:
    """The decisions are on disk when this returns."""
    digest = hashlib.sha256(reviewer.encode(errors="replace")).hexdigest()[:6]
    path = folder / layout.DECISIONS / f"{layout.safe_name(reviewer) or 'reviewer'}-{digest}.jsonl"
    path.parent.mkdir(exist_ok=True)
    lines = b"".join(decision.model_dump_json(exclude_defaults=True).encode() + b"\n" for decision in decisions)
    with path.open("a+b") as stream:
        stream.seek(max(stream.tell() - 1, 0))
        is_torn = stream.read(1) not in (b"", b"\n")
        stream.write(b"\n" * is_torn + lines)
        stream.flush()
        os.fsync(stream.fileno())


def read_decisions(folder: Path) -> list[Decision]:
    """All reviewers' decisions, oldest first."""
    timed: list[tuple[datetime, Decision]] = []
    for path in sorted((folder / layout.DECISIONS).glob("*.jsonl")):
        latest: datetime | None = None
        for line in path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines():
            with suppress(ValidationError):  # a line that a crash cut short was never confirmed to its reviewer
                decision = Decision.model_validate_json(line)
                latest = max(latest or decision.at, decision.at)  # a clock that was set back reorders nothing
                timed.append((latest, decision))
    return [decision for _, decision in sorted(timed, key=lambda one: one[0])]


def standing(decisions: Iterable[Decision]) -> dict[str, list[Decision]]:
    """For each pair, the last word of each reviewer since it was last settled."""
    history: dict[str, list[Decision]] = {}
    for decision in decisions:
        made = history.setdefault(decision.id, [])
        if decision.action != "undo":
            made.append(decision)
        elif own := [index for index, earlier in enumerate(made) if earlier.by == decision.by]:
            del made[own[-1]]
    current = {}
    for pair, made in history.items():
        start = max((index for index, decision in enumerate(made) if decision.settles), default=0)
        if last_words := list({decision.by: decision for decision in made[start:]}.values()):
            current[pair] = last_words
    return current
