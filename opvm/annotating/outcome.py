"""What a merge reports. An unchanged rerun reads it back, so it imports no library."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opvm.annotating.batches import Frame


@dataclass(frozen=True)
class Agreement:
    """One annotator and class, over the pairs that someone else labelled too. Shares are NaN with nothing to count."""

    annotator: str
    label: str
    drawn: int
    confirmed: float  # the share of the drawn boxes that the vote kept, in this class
    found: float  # the share of the kept boxes that this annotator drew, in this class
    mean_iou: float  # of the confirmed boxes with the merged ones


@dataclass(frozen=True)
class Mixup:
    """An annotator who calls `label` what the others call `others_label`, throughout."""

    annotator: str
    label: str
    others_label: str
    differing: int
    compared: int


@dataclass(frozen=True)
class Read:
    """What one folder or export gave."""

    path: Path
    annotator: str
    images: int
    boxes: int
    drawn_on: dict["Frame", int]
    corrections: int  # images on which it supersedes the merged boxes
    replaced: int  # images on which it took the place of this annotator's earlier labels
    untouched: int  # files that came back as they were handed out
    suggestions: int  # files that hold just what a model suggested, which are no vote
    blind: int  # empty files on a black visible picture, which are no vote


@dataclass(frozen=True)
class Merged:
    pairs: int
    boxes: int
    disputes: int
    classes: list[str]
    waiting: dict[str, str]  # the pairs whose labels or objects need a person's look, and why
    held: list[str]  # pairs that got a new vote and keep a person's edit or correction
    unsplit: int  # labelled pairs that `opvm split` has yet to put in the lists
    read: list[Read]
    agreement: list[Agreement]
    mixups: list[Mixup]
    bad_rows: list[str]
    left_out: list[str]  # files and images that fit no pair
    clipped: int
    outside: int  # boxes that lie wholly outside their pair
    dropped: dict[str, int]  # boxes that the class map drops, by name
    notes: list[str]
