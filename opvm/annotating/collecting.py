"""Finding the label files in what annotators send back, and reading each in its format."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from opvm import limits
from opvm.annotating.batches import SLIP_NAME, Batch, Sheet, Slip, file_digest, read_slip
from opvm.annotating.pair_names import Named, PairNames
from opvm.dataset import layout
from opvm.dataset.manifest import is_dataset
from opvm.errors import BadFileError, OpvmError
from opvm.labels.boxes import BadRow, ImageLabels
from opvm.labels.class_lists import CLASS_LIST_NAMES, find_class_list, read_class_list
from opvm.labels.coco import is_coco, parse_coco
from opvm.labels.cvat import parse_cvat
from opvm.labels.files import decode, parse_json, read_bytes
from opvm.labels.label_studio import is_label_studio, parse_label_studio
from opvm.labels.voc import parse_voc
from opvm.labels.yolo import parse_yolo
from opvm.progress import Progress, counting

_NO_LABELS = {*CLASS_LIST_NAMES, "train.txt", "val.txt", "valid.txt", "test.txt", "readme.txt"}
_VERIFIED = re.compile(rb"<annotation\s[^<>]*\bverified=[\"']yes")
_LEVELS_ABOVE = 2  # as from labels/train to its data.yaml


class Collector:
    """Reads folders and files, and notes what it could not place."""

    def __init__(self, names: PairNames, progress: Progress) -> None:
        self._names, self._progress = names, progress
        self.left_out: list[str] = []
        self.strays: list[BadRow] = []

    def collect(self, given: Path) -> list[Batch]:
        if not given.exists():
            raise OpvmError(f"{given}: there is no such folder or file. Check the path.")
        if is_dataset(given.resolve().parent if given.resolve().name == layout.LABELS else given):
            raise OpvmError(
                f"{given} holds a dataset's own labels, and changes to those are taken in by themselves. "
                "Name the annotators' folders."
            )
        known = len(self.left_out)
        batches = [
            batch for folder, files in _listing(given) for batch in self._folder(folder, files, given) if batch.sheets
        ]
        if batches:
            return batches
        slips = ((path.parent, read_slip(path)) for path in given.rglob(SLIP_NAME) if len(self.left_out) == known)
        if batches := [Batch(folder, [], slip=slip) for folder, slip in slips if slip.suggested_by]:
            return batches  # the model found nothing, and nobody has drawn anything yet
        if example := self.left_out[known:]:
            raise OpvmError(
                f"No label file in {given} is for a pair of this dataset ({example[0]}). "
                "Label files are called by a pair's id, or by its original file's stem."
            )
        raise OpvmError(
            f"{given} holds no YOLO, Pascal VOC, COCO, CVAT or Label Studio labels. "
            "Name the folder that has them, and unpack any archive first."
        )

    def _folder(self, folder: Path, files: list[str], given: Path) -> Iterator[Batch]:
        around = list(_around(folder, given))
        slips = [path for place in around if (path := place / SLIP_NAME).is_file()]
        slip = read_slip(slips[0]) if slips else None
        single: dict[str, str] = {}
        for name in files:
            stem, _, suffix = name.rpartition(".")
            suffix = suffix.lower()
            if suffix == "json" or (suffix == "xml" and _is_cvat(folder / name, self._names)):
                yield from self._set_file(folder / name, slip)
            elif suffix == "xml" or stem not in single:  # of both, LabelImg shows and saves the XML
                single[stem] = name
        found = self._find({stem: f"{folder}{os.sep}{name}" for stem, name in single.items()}, folder)
        paths = {stem: folder / single[stem] for stem in found}
        texts = [paths[stem] for stem in found if single[stem].lower().endswith(".txt")]
        class_list = find_class_list(*around) if texts else None
        batch = Batch(folder, read_class_list(class_list, texts) if class_list else [], slip=slip)
        for stem, named in counting(found.items(), f"Reading {given.name}", len(found), self._progress):
            data = read_bytes(path := paths[stem])
            if is_voc := single[stem].lower().endswith(".xml"):
                labels = parse_voc(data, path, (1, 1))
            elif class_list or not data.strip():
                labels = parse_yolo(decode(data, path), batch.classes, path)
            else:
                raise OpvmError(
                    f"{folder} has YOLO files and no classes.txt, so its class ids mean nothing. "
                    "Put the annotator's classes.txt there: a name a line, in the order of the ids."
                )
            sheet = _add(batch, named, labels, path)
            sheet.in_pixels, sheet.file_digest = is_voc, file_digest(data)
            sheet.is_verified = is_voc and bool(_VERIFIED.search(data, 0, 1024))
        yield batch

    def _set_file(self, path: Path, slip: Slip | None) -> Iterator[Batch]:
        data = read_bytes(path, limits.SET_LABEL_BYTES)
        by_user: Mapping[str, Iterable[ImageLabels]] = {}
        classes: list[str] = []
        if path.suffix.lower() == ".xml":
            classes, images = parse_cvat(data, path)
            by_user = {"": images}
        elif is_coco(content := parse_json(data, path)):
            coco = parse_coco(content, path)
            classes, by_user = coco.classes, {"": coco.images.values()}
            self.strays += coco.strays
        elif is_label_studio(content):
            by_user = parse_label_studio(content, path)
        else:
            self.left_out.append(f"{path}: it is neither COCO nor a Label Studio export")
        for user, its_images in by_user.items():
            batch = Batch(path, classes, slip=slip, user=user or None)
            found = self._find({labels.image: f"{path}, {labels.image}" for labels in its_images}, path)
            for labels in its_images:
                if labels.image in found:
                    _add(batch, found[labels.image], labels, path)
            yield batch

    def _find(self, places: Mapping[str, str], within: Path) -> dict[str, Named]:
        found = self._names.find(places, within)
        for image, place in places.items():
            if image not in found:
                self.left_out.append(f"{place}: no pair has this name")
            elif not found[image].has_images:
                self.left_out.append(f"{place}: the pair {found.pop(image).pair_id} was dropped, and has no images")
        return found


def _add(batch: Batch, named: Named, labels: ImageLabels, path: Path) -> Sheet:
    if other := batch.sheets.get(named.pair_id):
        cause = f"the pair {named.pair_id} is labelled twice, in {other.file.name} and as {labels.image or path.name}"
        raise BadFileError(batch.path, cause, "Keep one. Labels of the visible and the thermal file need a folder each")
    boxes = list(dict.fromkeys(labels.boxes))  # LabelImg easily saves a box twice
    batch.sheets[named.pair_id] = Sheet(named.pair_id, path, named.frame, boxes, labels.bad_rows, labels.size_wh)
    return batch.sheets[named.pair_id]


def _listing(given: Path) -> Iterator[tuple[Path, list[str]]]:
    def fail(error: OSError) -> None:
        raise error

    for folder, inner, files in (
        os.walk(given, onerror=fail) if given.is_dir() else [(str(given.parent), [], [given.name])]
    ):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        named = [name for name in files if name.lower().endswith((".txt", ".xml", ".json")) and name[0] != "."]
        if label_files := sorted(name for name in named if name.lower() not in _NO_LABELS):
            yield Path(folder), label_files


def _around(folder: Path, given: Path) -> Iterator[Path]:
    """Where a folder's class list or slip may lie, nearest first. A dataset's own list says nothing of others' ids."""
    depth = len(folder.relative_to(given).parts) if given.is_dir() else 0
    yield folder
    for parent in islice(folder.absolute().parents, depth + _LEVELS_ABOVE):
        if is_dataset(parent):
            return
        yield parent


def _is_cvat(path: Path, names: PairNames) -> bool:
    if names.candidates(path.stem):
        return False
    with path.open("rb") as stream:
        return b"<annotations" in stream.read(1024)
