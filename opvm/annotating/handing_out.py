"""Write folders that LabelImg opens, and record who got which pairs."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from opvm.annotating.ballots import boxes_by
from opvm.annotating.batches import SLIP_NAME, Slip, View, file_digest, read_slip
from opvm.annotating.sharing import share_out, share_reviews
from opvm.annotating.suggestions import Suggester, write_suggestions
from opvm.annotating.views import blend, thermal_leads
from opvm.dataset.derived import label_texts
from opvm.dataset.disk import write_whole
from opvm.dataset.offsets import boxes_in
from opvm.dataset.status import WRITTEN
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.imaging.encoding import jpeg
from opvm.labels.boxes import clip_boxes
from opvm.labels.class_lists import read_class_list
from opvm.labels.class_maps import read_class_map
from opvm.labels.yolo import format_yolo
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting
from opvm.upkeep.object_offsets import measure_offsets
from opvm.upkeep.stored import read_stored
from opvm.yaml_files import to_yaml

DEFAULT_OVERLAP = 0.1
MAX_ANNOTATORS = 1000

_CLASS_LIST = "classes.txt"
_FALLBACK_MAP = "opvm-vird"


@dataclass(frozen=True)
class Share:
    annotator: str | None
    folder: Path
    pairs: int


@dataclass(frozen=True)
class Handout:
    shares: list[Share]
    pairs: int
    shared: int  # of them, with more than one annotator
    left: int  # for a later handout
    view: View
    review: bool
    classes: list[str]


def write_batches(
    writer: Writer,
    output: Path,
    *,
    annotators: int | str | Sequence[str] | None,
    overlap: float | None,
    batch: int | None,
    view: View,
    review: bool,
    progress: Progress,
    suggester: Suggester | None = None,
) -> Handout:
    """The options are those of `opvm.hand_out`. The caller commits.

    With a `suggester`, only unlabelled pairs go out, and with its boxes.
    """
    measure_offsets(writer, progress=progress)  # of label files that were edited in place
    names = _names(["reviewer"] if review and annotators is None else annotators)
    _check_options(names, overlap, batch, view, review)
    if output.resolve().is_relative_to(writer.path.resolve()):
        raise OpvmError(f"{output} lies inside the dataset. Name a folder outside it.")
    due = _due(writer, is_shared=bool(names), review=review, is_suggested=bool(suggester))
    shares: dict[str | None, list[str]] = {None: due}
    if review:
        shares = dict(share_reviews(due, names, _seen_by(writer), batch=batch).items())
    elif names:
        shares = dict(
            share_out(due, names, overlap=DEFAULT_OVERLAP if overlap is None else overlap, batch=batch).items()
        )
    shares = {name: ids for name, ids in shares.items() if ids}
    if due and not shares:
        raise OpvmError(f"{', '.join(names)} labelled all of these pairs. Name someone else with --annotators.")
    slips = _slips(writer, output, list(shares), view, suggester.model if suggester else None)
    needed = suggester.classes if suggester else writer.manifest.classes
    classes = needed or read_class_map(_FALLBACK_MAP).classes
    ids_by_folder = {folder: shares[slip.annotator] for folder, slip in slips.items()}
    new_folders = [folder for folder in slips if not folder.exists()]
    try:
        bare = {
            folder: _write_labels(writer, folder, slip, ids_by_folder[folder], classes, needed)
            for folder, slip in slips.items()
        }
        _write_pictures(writer, ids_by_folder, view, progress)
        if suggester:
            write_suggestions(writer, suggester, bare)
    except BaseException:
        for folder in new_folders:  # nothing is recorded, so the pairs are still to be handed out
            shutil.rmtree(folder, ignore_errors=True)
        raise
    takers = pd.Series([pair_id for ids in shares.values() for pair_id in ids]).value_counts()
    given = [Share(slip.annotator, folder, len(ids_by_folder[folder])) for folder, slip in slips.items()]
    return Handout(given, len(takers), int((takers > 1).sum()), len(due) - len(takers), view, review, classes)


def _names(annotators: int | str | Sequence[str] | None) -> list[str]:
    if annotators is None:
        return []
    if isinstance(annotators, int) or (isinstance(annotators, str) and re.fullmatch(r"-?\d{1,9}", annotators)):
        names = [f"annotator-{number + 1}" for number in range(min(int(annotators), MAX_ANNOTATORS + 1))]
    else:
        names = [name.strip() for name in (annotators.split(",") if isinstance(annotators, str) else annotators)]
    if not 1 <= len(names) <= MAX_ANNOTATORS or len({name.casefold() for name in names}) < len(names):
        raise OpvmError(f"Give the annotators as a number from 1 to {MAX_ANNOTATORS:,}, or as names that all differ.")
    for name in names:
        if not re.fullmatch(r"\w([\w .@-]{0,62}\w)?", name):
            raise OpvmError(f"{name!r} cannot name an annotator's folder. Use letters, digits, spaces and hyphens.")
    return names


def _check_options(names: list[str], overlap: float | None, batch: int | None, view: str, review: bool) -> None:
    if view not in get_args(View):
        raise OpvmError(f"There is no view {view!r}. The views are: {', '.join(get_args(View))}.")
    if not names and (overlap is not None or batch is not None):
        raise OpvmError("An overlap and a batch size are for sharing pairs out. Add --annotators.")
    if overlap is not None and not 0 <= overlap <= 1:
        raise OpvmError(f"The overlap is {overlap}. Give the share of pairs that everyone labels, from 0 to 1.")
    if overlap and review:
        raise OpvmError("A review gives each pair to one person, whose corrections stand. Leave the overlap out.")
    if batch is not None and batch < 1:
        raise OpvmError(f"The batch size is {batch}. It must be at least 1.")


def _due(writer: Writer, *, is_shared: bool, review: bool, is_suggested: bool) -> list[str]:
    pairs, handouts = writer.pairs, writer.table("handouts").dropna(subset="annotator")
    pairs = pairs[pairs["status"].isin(WRITTEN) & pairs["rgb_path"].notna()]
    pairs = pairs.sort_values(["source", "sequence"], kind="stable")
    if review:
        pairs = pairs[pairs["label_origin"].notna()]
    if pairs.empty:
        remedy = "Merge the annotators' labels first" if review else "Build or import some first"
        raise OpvmError(f"{writer.path} has no {'labelled ' * review}pairs to hand out. {remedy}.")
    if review:  # disputes first
        pairs = pairs[~among(pairs["id"], handouts["id"][handouts["file_digest"].notna()])]
        pairs = pairs.sort_values("label_issue", key=lambda issue: issue.isna(), kind="stable")
    elif is_shared:
        pairs = pairs[pairs["label_origin"].isna() & ~among(pairs["id"], handouts["id"])]
    elif is_suggested:
        pairs = pairs[pairs["label_origin"].isna()]
    return pairs["id"].tolist()


def _seen_by(writer: Writer) -> dict[str, set[str]]:
    seen: dict[str, set[str]] = {}
    for table in (writer.table("ballots"), writer.table("handouts")):
        for pair_id, annotator in zip(table["id"].tolist(), table["annotator"].tolist(), strict=True):
            seen.setdefault(pair_id, set()).add(annotator)
    return seen


def _slips(
    writer: Writer, output: Path, annotators: list[str | None], view: View, model: str | None
) -> dict[Path, Slip]:
    """Each person's batch gets a new folder. The folder for everything can be filled up."""
    for number in count(max(writer.table("handouts")["batch"].tolist(), default=0) + 1):
        folders = {output / name / f"batch-{number:03d}" if name else output: name for name in annotators}
        if not any(name and folder.exists() for folder, name in folders.items()):
            break
    slips = {
        folder: Slip(batch=number, annotator=name, view=view, suggested_by=model) for folder, name in folders.items()
    }
    if output in slips and output.exists() and any(output.iterdir()):
        path = output / SLIP_NAME
        earlier = read_slip(path) if path.is_file() else None
        if earlier is None or earlier.annotator or earlier.view != view or bool(earlier.suggested_by) != bool(model):
            raise OpvmError(f"{output} holds other files, or another view. Name a new or empty folder.")
        slips[output] = earlier.model_copy(update={"suggested_by": model})
    return slips


def _write_labels(
    writer: Writer, folder: Path, slip: Slip, ids: list[str], classes: list[str], needed: list[str]
) -> list[str]:
    """No file that is there is touched, and LabelImg may have reordered the class list since.

    Gives the pairs that had no label file there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    present = {path.stem for path in folder.iterdir() if path.suffix.lower() in (".txt", ".xml")}
    if (folder / _CLASS_LIST).exists():
        own = read_class_list(folder / _CLASS_LIST)
        if missing := set(needed) - set(own):
            raise OpvmError(f"{folder / _CLASS_LIST} lacks the class {min(missing)}. Name a new folder.")
        classes = own
    else:
        write_whole(folder / _CLASS_LIST, "".join(f"{name}\n" for name in classes).encode())
    stated = slip.model_dump(exclude=set() if slip.suggested_by else {"suggested_by"})
    write_whole(
        folder / SLIP_NAME, to_yaml(stated | ({"labels": "model-labelled"} if slip.suggested_by else {})).encode()
    )
    pairs = writer.pairs[among(writer.pairs["id"], set(ids) - present)]
    texts = _label_texts(writer, pairs[pairs["label_origin"].notna()], slip.view, classes)
    for pair_id, text in texts.items():
        write_whole(folder / f"{pair_id}.txt", text)
    rows = pairs[["id", "label_digest"]].assign(
        file_digest=pairs["id"].map({pair_id: file_digest(text) for pair_id, text in texts.items()}),
        handed_at=datetime.now(UTC).replace(tzinfo=None),
        **slip.model_dump(),
    )
    writer.add_rows("handouts", rows)
    return pairs["id"].tolist()


def _label_texts(writer: Writer, pairs: pd.DataFrame, view: View, classes: list[str]) -> dict[str, bytes]:
    """Each box lies where this view shows its object, since a file that comes back changed counts as drawn there."""
    boxes = writer.table("boxes")
    texts = label_texts(boxes, pairs["id"].tolist(), classes)
    measured = pairs[among(pairs["id"], boxes["id"][boxes["offset_x_px"].notna()].unique())]

    def shows_thermal(rgb_path: str) -> bool:
        return thermal_leads(read_stored(writer.path / rgb_path)) if view == "blend" else view == "thermal"

    is_thermal = np.fromiter(in_parallel(shows_thermal, measured["rgb_path"]), bool)
    for image in ("rgb", "ir"):
        shown = measured[is_thermal == (image == "ir")]
        placed = boxes_by(boxes_in(image, boxes, shown), "id", shown["id"].tolist())
        class_ids = {name: number for number, name in enumerate(classes)}
        texts |= {str(id_): format_yolo(clip_boxes(own).boxes, class_ids).encode() for id_, own in placed.items()}
    return texts


def _write_pictures(writer: Writer, ids_by_folder: dict[Path, list[str]], view: View, progress: Progress) -> None:
    """Each is encoded anew, so it has no EXIF: no position to give away, and no rotation for a tool to miss."""
    targets: dict[str, list[Path]] = {}
    for folder, ids in ids_by_folder.items():
        for pair_id in ids:
            if not (path := folder / f"{pair_id}.jpg").exists():
                targets.setdefault(pair_id, []).append(path)
    pairs = writer.pairs[among(writer.pairs["id"], targets.keys())]

    def write(pair: tuple[str, str, str]) -> tuple[str, str]:
        pair_id, rgb_path, ir_path = pair
        is_thermal = view == "thermal"
        picture = read_stored(writer.path / (ir_path if is_thermal else rgb_path), grey=is_thermal)
        if view == "blend":
            is_thermal, picture = thermal_leads(picture), blend(picture, read_stored(writer.path / ir_path, grey=True))
        data = jpeg(picture)
        for path in targets[pair_id]:
            write_whole(path, data)
        return pair_id, "ir" if is_thermal else "rgb"

    rows = zip(pairs["id"], pairs["rgb_path"], pairs["ir_path"], strict=True)
    leading = dict(counting(in_parallel(write, rows), "Writing pictures", len(pairs), progress))
    handouts = writer.table("handouts")
    known = handouts["labelled_on"].astype(object)
    writer.set_table("handouts", handouts.assign(labelled_on=known.where(known.notna(), handouts["id"].map(leading))))
