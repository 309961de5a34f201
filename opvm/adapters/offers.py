"""What an adapter finds in a source. The import does the rest, the same way for all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from opvm.arrays import Size
from opvm.flights.pairing import LeftOut
from opvm.labels.boxes import ImageLabels
from opvm.labels.class_maps import ClassMap

Side = Literal["rgb", "ir", "both"]
Crops = Mapping[Size, tuple[int, int, int, int]]  # for an image of this size: left, top, right and bottom


@dataclass(frozen=True)
class Choices:
    """What the user says about a source. None leaves it to the adapter."""

    rgb: Path | None = None
    ir: Path | None = None
    labels: Path | None = None
    class_list: Path | None = None
    splits: Path | None = None
    with_labels: bool = True
    labelled_on: Side | None = None
    size: int | None = None
    fold: int | None = None
    convention: str | None = None


class Labelling(NamedTuple):
    """One pair's labels, not read yet."""

    read: Callable[[Size], ImageLabels]  # takes the size of the image file that they were drawn on
    drawn_on: Side = "both"

    @classmethod
    def of(cls, labels: ImageLabels, drawn_on: Side = "both") -> Self:
        """For labels that came in one file with all the others."""
        return cls(lambda _: labels, drawn_on)


@dataclass(slots=True)
class OfferedPair:
    name: str
    rgb: Path
    ir: Path
    folder: str = ""  # tells apart pairs of one name, and flights in one source
    split: str | None = None
    group: str | None = None
    labelling: Labelling | None = None


class Published(NamedTuple):
    pairs: int | None
    boxes: int | None


@dataclass
class Offer:
    name: str
    root: Path
    pairs: list[OfferedPair]
    left_out: list[LeftOut]
    classes: ClassMap = field(default_factory=ClassMap)
    # A public dataset's classes, sizes and grey thermal are known. In a user's folder they are found out.
    is_public: bool = True
    is_aligned: bool = True
    names_restart: bool = False  # in each `folder`
    crops: Crops = field(default_factory=dict)
    stray_boxes: int = 0  # in a file of the whole set's labels, on images that are in no pair
    terms: str = ""
    infrared: Literal["thermal", "near-infrared"] = "thermal"
    published: Mapping[str, Published] = field(default_factory=dict)  # by split, or under "all"
    settled: Mapping[str, object] = field(default_factory=dict)  # the `Choices` that later imports must keep to
    notes: list[str] = field(default_factory=list)
