"""Labels on their way into a dataset."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from opvm.arrays import Size
from opvm.dataset.derived import label_digest
from opvm.labels.boxes import BadRow, Box
from opvm.yaml_files import read_yaml, validated

Frame = Literal["pair", "raw-visible", "raw-thermal"]  # the picture that labels were drawn on
View = Literal["blend", "visible", "thermal"]  # what that picture showed

SLIP_NAME = "opvm-handout.yaml"


class Slip(BaseModel):
    """Lies in each folder that is handed out, so the folder is known under whatever name it comes back."""

    batch: int
    annotator: str | None = None
    view: View
    suggested_by: str | None = None  # the model that labelled the folder's files


@dataclass(slots=True)
class Sheet:
    """One person's labels of one image."""

    pair_id: str
    file: Path
    frame: Frame | None  # as far as the image's name tells
    boxes: list[Box]
    bad_rows: list[BadRow]
    size_wh: Size | None = None  # as the labels state it
    in_pixels: bool = False  # VOC's boxes wait for the image's real size
    file_digest: str | None = None
    view: View | None = None
    corrects: bool = False  # it began from the dataset's own boxes, and supersedes them
    is_answer: bool = True  # false if the dataset's boxes have changed since they were handed out
    suggested: frozenset[Box] = frozenset()  # those of `boxes` that a model drew
    is_verified: bool = False  # by LabelImg's mark, which only its VOC files keep


@dataclass(eq=False)
class Batch:
    """One person's sheets from a folder, or from a file that holds a whole set."""

    path: Path
    classes: list[str]  # as declared, used or not
    sheets: dict[str, Sheet] = field(default_factory=dict)
    slip: Slip | None = None
    user: str | None = None  # Label Studio's number for the person
    annotator: str = ""  # empty until it is known
    named_after: Path | None = None  # the folder that holds all of this person's batches


def read_slip(path: Path) -> Slip:
    return validated(Slip, read_yaml(path), path)


def file_digest(data: bytes) -> str:
    """Line endings may change on the way to an annotator and back."""
    return label_digest(data.replace(b"\r", b""))
