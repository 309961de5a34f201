"""VEDAI: vehicles in aerial tiles of 512 or 1024 pixels, with near infrared, oriented boxes and ten folds."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from opvm.adapters.label_finding import LabelFinder
from opvm.adapters.offers import Choices, Labelling, Offer, OfferedPair, Published
from opvm.adapters.public import numbered, own_classes, pair_frames, refuse_unlisted, require_pairs
from opvm.adapters.split_lists import apply_lists, split_by_lists
from opvm.adapters.tree import Entry, Folder, Tree, read_tree
from opvm.arrays import Size
from opvm.errors import BadFileError, OpvmError
from opvm.flights.pairing import LeftOut
from opvm.labels.boxes import BadRow, ImageLabels, NoBoxError, box_from_polygon, number
from opvm.labels.files import read_rows, read_set_rows, within_limits
from opvm.labels.yolo import split_row

OPTIONS = ("size", "fold", "convention")

_KEY = numbered(r"\d{8}")
_SIZES = (1024, 512)
_NAMES = {
    **{1: "car", 2: "truck", 11: "pickup", 4: "tractor", 5: "camping car", 23: "boat", 31: "plane", 9: "van"},
    **{10: "other", 7: "motorcycle", 8: "bus"},
}
_SPELLINGS = {"camping car": ["camping", "camper"], "boat": ["ship"], "other": ["others"]}
_CONVENTIONS = {
    "9": list(_NAMES.values())[:9],
    "8": ["car", "pickup", "camping car", "truck", "other", "tractor", "boat", "van"],
    "all": list(_NAMES.values()),
}
_FOLD = re.compile(r"fold(\d\d?)(test)?(_write)?(_test)?", re.IGNORECASE)
_TABLE = re.compile(r"annotations?(512|1024).*", re.IGNORECASE)
_OWN_FILE_COLUMNS = 14
_TERMS = "Not known to opvm. See the VEDAI page of GREYC, University of Caen, before you pass the data on."


def offer(source: Path, choices: Choices) -> Offer:
    if choices.size not in (None, *_SIZES) or choices.convention not in (None, *_CONVENTIONS):
        raise OpvmError("VEDAI has --size 512 or 1024, and --convention 9, 8 or all.")
    whole = read_tree(source)
    sizes = [choices.size] if choices.size else _SIZES
    by_size = {size: pair_frames(whole, _KEY, skip=partial(_is_of_other_size, size)) for size in sizes}
    size, frames = max(by_size.items(), key=lambda item: len(item[1].pairs))
    layout = f"Vehicules{choices.size or 1024}/00000000_co.png and 00000000_ir.png"
    pairs, tree = require_pairs(frames, "VEDAI", layout).pairs, frames.tree
    for pair in pairs:
        pair.group = f"vedai-{pair.name}"
    is_super_yolo = any(entry.stem.lower().endswith("_write") for entry in tree.files((".txt",)))
    native = _native_labels(read_tree(choices.labels) if choices.labels else tree, size) if choices.with_labels else {}
    listed: Sequence[str] = ()
    if native:
        for pair in pairs:
            pair.labelling = native.pop(pair.name, (None, None))[1]
        strays = sum(len(one.read((size, size)).boxes) for path, one in native.values() if path is None)
        own_files = (path for path, _ in native.values() if path)
        unused = [LeftOut(path, "it is a label file with no pair of images", "unpaired") for path in own_files]
    else:
        orders = "there are orders of 8, 9 and 12"
        finder = LabelFinder(
            tree, choices, _KEY, lambda folder: _CONVENTIONS["8"] if is_super_yolo else refuse_unlisted(folder, orders)
        )
        finder.attach(pairs)
        unused, listed, strays = finder.unused(), list(finder.classes), finder.stray_boxes()
    convention = choices.convention or ("8" if is_super_yolo and not listed else "9")
    kept = _CONVENTIONS[convention]
    spellings = {name: _SPELLINGS.get(name, []) for name in [*kept, *_NAMES.values()]}
    notes = _split(pairs, tree, choices)
    if len({one.pairs[0].rgb for one in by_size.values() if one.pairs}) > 1:
        notes.append(f"Both sizes are there, and {size} is taken. Choose with --size.")
    return Offer(
        "vedai",
        tree.root,
        pairs,
        [*frames.left_out, *unused],
        own_classes(spellings, drop=spellings.keys() - kept, listed=listed),
        stray_boxes=strays,
        terms=_TERMS,
        infrared="near-infrared",
        published={
            "train": Published(1_089, None),
            "test": Published(121, None),
            "all": Published(1_268 if size == 1024 else 1_246, 3_757),
        },
        settled={"size": size, "fold": choices.fold or 1, "convention": convention},
        notes=[*notes, "VEDAI's infrared is near infrared, not thermal."],
    )


def read_table(path: Path, side: int) -> dict[str, ImageLabels]:
    """The file of all objects, by image: `id cx cy angle x1..x4 y1..y4 class contained occluded`."""
    images: dict[str, ImageLabels] = {}
    for line_number, fields in _rows(read_set_rows(path)):
        if not fields[0].isdecimal():
            raise BadFileError(path, f"line {line_number} does not start with an image's number", "Correct it")
        name = fields[0].zfill(8)
        labels = images.setdefault(name, ImageLabels(name))
        _add(labels, [*fields[1:4], *fields[12:], *fields[4:12]], (side, side), path, line_number)
    return {name: within_limits(labels, path) for name, labels in images.items()}


def read_own_file(path: Path, side: int | None, size_wh: Size) -> ImageLabels:
    """One image's file: `cx cy angle class contained occluded x1..x4 y1..y4`."""
    labels = ImageLabels(path.name)
    for line_number, fields in _rows(read_rows(path)):
        _add(labels, fields, (side, side) if side else size_wh, path, line_number)
    return labels


def _rows(lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Without empty lines and headings."""
    rows = enumerate(map(split_row, lines), 1)
    return ((line_number, fields) for line_number, fields in rows if fields and not fields[0][0].isalpha())


def _add(labels: ImageLabels, fields: list[str], size_wh: Size, path: Path, line_number: int) -> None:
    try:
        if len(fields) != _OWN_FILE_COLUMNS:
            raise NoBoxError(f"there are too {'few' if len(fields) < _OWN_FILE_COLUMNS else 'many'} fields")
        class_id, points = number(fields[3]), [number(fields[6 + place // 2 + 4 * (place % 2)]) for place in range(8)]
        name = _NAMES.get(int(class_id) if class_id.is_integer() else -1, f"id {class_id:g}")
        labels.boxes.append(box_from_polygon(name, points, size_wh))
    except NoBoxError as error:
        labels.bad_rows.append(BadRow(path, line_number, str(error), " ".join(fields)[:80]))


def _native_labels(tree: Tree, size: int) -> dict[str, tuple[Path | None, Labelling]]:
    """By image, with its own file. That goes before the table, since a copy of the table lacks an image."""
    texts = list(tree.files((".txt",)))
    found: dict[str, tuple[Path | None, Labelling]] = {}
    for side in sorted(_SIZES, key=lambda side: side != size):  # the other size's labels, if there are no others
        own = [entry for entry in texts if not _is_of_other_size(side, entry.folder)]
        for entry in own:
            if (table := _TABLE.fullmatch(entry.stem)) and int(table[1]) == side:
                found |= {name: (None, Labelling.of(one)) for name, one in read_table(entry.path, side).items()}
        files = [entry for entry in own if _KEY(entry.stem)]
        native = {folder for folder in {entry.folder for entry in files} if _is_native(tree.folders[folder])}
        for entry in files:
            if entry.folder in native:
                read = partial(read_own_file, entry.path, _size_of(entry.folder))
                found[entry.stem[:8]] = entry.path, Labelling(read)
        if found:
            break
    return found


def _is_native(entries: Sequence[Entry]) -> bool:
    """Five or nine columns are somebody's conversion to YOLO."""
    rows = (
        fields
        for entry in entries
        if entry.suffix == ".txt" and _KEY(entry.stem)
        for _, fields in _rows(read_rows(entry.path))
    )
    return len(next(rows, ())) > 10


def _split(pairs: Sequence[OfferedPair], tree: Tree, choices: Choices) -> list[str]:
    fold = choices.fold or 1
    matches = ((entry, _FOLD.fullmatch(entry.stem)) for entry in tree.files((".txt",)))
    lists = {
        entry.path: "test" if match[2] or match[4] else "train"
        for entry, match in matches
        if match and int(match[1]) == fold
    }
    if choices.splits or (not lists and fold == 1):
        apply_lists(pairs, tree, choices.splits, _KEY)
        return [] if choices.splits else ["There are no fold files, so the split is not VEDAI's own."]
    if set(lists.values()) != {"train", "test"}:
        cause = f"it lacks fold{fold:02d}.txt or fold{fold:02d}test.txt"
        raise BadFileError(tree.root, cause, "Unpack the annotations' archive, and choose a fold from 1 to 10")
    for pair in pairs:
        pair.split = None
    split_by_lists(pairs, lists, _KEY)
    return [f"The split is fold {fold}. Pairs that are in no fold have none."]


def _size_of(folder: Folder) -> int | None:
    return next((size for part in reversed(folder.parts) for size in _SIZES if str(size) in part), None)


def _is_of_other_size(size: int, folder: Folder) -> bool:
    return _size_of(folder) not in (None, size)
