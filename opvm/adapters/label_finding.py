"""Which label file goes with which pair: YOLO, Pascal VOC and DOTA files by their names, COCO by its entries."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from opvm import limits
from opvm.adapters.offers import Choices, Labelling, OfferedPair, Side
from opvm.adapters.split_lists import Key
from opvm.adapters.tree import Entry, Folder, Tree, describe_folder, read_tree, split_named
from opvm.arrays import Size
from opvm.errors import BadFileError, OpvmError
from opvm.flights.names import parse_name
from opvm.flights.pairing import LeftOut
from opvm.labels.boxes import ImageLabels
from opvm.labels.class_lists import CLASS_LIST_NAMES, find_class_list, read_class_list
from opvm.labels.coco import is_coco, parse_coco
from opvm.labels.dota import is_dota, read_dota
from opvm.labels.files import parse_json, read_bytes
from opvm.labels.voc import read_voc
from opvm.labels.yolo import UNLISTED_ID, read_yolo

NUMBERED = list(map(str, range(limits.CLASSES.most)))  # the classes of YOLO files that come with no list

_SIDES: dict[str | None, Side] = {"visible": "rgb", "thermal": "ir", None: "both"}
_FORMATS = (".xml", ".txt", ".json")  # the first counts, where a pair has several
_NO_LABELS = re.compile(r"(readme|licen[cs]e|notes?|sources?|terms|requirements)(\W.*)?", re.IGNORECASE)


@dataclass(slots=True)
class _Candidate:
    entry: Entry
    stem: str
    labels: ImageLabels | None = None  # of a COCO file, which is read at once
    is_used: bool = False

    @property
    def side(self) -> Side:
        marked = None if self.stem.isdecimal() else parse_name(self.stem).spectrum
        return _SIDES[marked or self.entry.folder.spectrum]


class LabelFinder:
    """`usual_order` names the ids of a folder of YOLO files that has no class list, or refuses it."""

    def __init__(self, tree: Tree, choices: Choices, key: Key, usual_order: Callable[[Path], Sequence[str]]) -> None:
        self._source, self._choices, self._key, self._usual_order = tree, choices, key, usual_order
        self._tree = _tree_of(choices.labels) if choices.labels else tree
        self._by_key: dict[str, list[_Candidate]] = defaultdict(list)
        self._text_readers: dict[Folder, Callable[[Path, Size], ImageLabels]] = {}
        self._places: dict[Path, Folder] = {}
        self._unlisted_boxes = 0
        self.classes: dict[str, None] = {}  # what the class lists name, in their order
        for candidate in self._candidates() if choices.with_labels else ():
            if own := key(candidate.stem):
                self._by_key[own].append(candidate)

    def find(self, pairs: Sequence[OfferedPair], side: Side = "ir") -> list[Labelling | None]:
        """Where each spectrum has labels of its own, those of `side`."""
        keys = [self._key(pair.name) or "" for pair in pairs]
        namesakes = defaultdict(list)
        for pair, key in zip(pairs, keys, strict=True):
            namesakes[key].append(pair)
        found: list[Labelling | None] = []
        shared_out: dict[tuple[str, str], dict[Path, list[_Candidate]]] = {}
        for pair, key in zip(pairs, keys, strict=True):
            label_key = key if self._by_key.get(key) else self._key(pair.ir.stem) or ""
            candidates = self._by_key.get(label_key, [])
            if len(candidates) > 1 or len(namesakes[key]) > 1:
                if (key, label_key) not in shared_out:
                    shared_out[key, label_key] = self._by_owner(candidates, namesakes[key])
                candidates = shared_out[key, label_key].get(pair.rgb, [])
            for candidate in candidates:
                candidate.is_used = True
            found.append(self._labelling(self._best(candidates, pair, side)) if candidates else None)
        if self._choices.labels and not any(found):
            cause = "no YOLO, Pascal VOC or COCO labels in it are named like the images"
            raise BadFileError(self._choices.labels, cause, f"Name the files like {pairs[0].name}.txt")
        return found

    def attach(self, pairs: Sequence[OfferedPair], drawn_on: Side | None = None) -> None:
        for pair, labelling in zip(pairs, self.find(pairs, self._choices.labelled_on or "ir"), strict=True):
            if labelling:
                pair.labelling = Labelling(labelling.read, self._choices.labelled_on or drawn_on or labelling.drawn_on)

    def unused(self) -> list[LeftOut]:
        spare = (one for some in self._by_key.values() for one in some if not one.is_used and one.labels is None)
        return [LeftOut(one.entry.path, "it is a label file with no pair of images", "unpaired") for one in spare]

    def stray_boxes(self) -> int:
        spare = (one.labels for some in self._by_key.values() for one in some if not one.is_used)
        return self._unlisted_boxes + sum(len(labels.boxes) for labels in spare if labels)

    def _candidates(self) -> Iterator[_Candidate]:
        files = list(filter(self._is_label_file, self._tree.files((".xml", ".txt"))))
        yield from (_Candidate(entry, entry.stem) for entry in files)
        for entry in () if files else self._tree.indexes(".json"):
            data = read_bytes(entry.path, limits.SET_LABEL_BYTES)
            if b'"categories"' in data and is_coco(content := parse_json(data, entry.path)):
                coco = parse_coco(content, entry.path)
                self.classes |= dict.fromkeys(coco.classes)
                self._unlisted_boxes += len(coco.strays)
                for labels in coco.images.values():
                    image = PureWindowsPath(labels.image)
                    place = Path(entry.folder.path, split_named(entry.stem) or "", *image.parent.parts[-3:])
                    root = self._tree.root if place.is_relative_to(self._tree.root) else Path(place.anchor)
                    yield _Candidate(
                        entry._replace(folder=describe_folder(place, root)._replace(path=entry.folder.path)),
                        image.stem,
                        labels,
                    )

    def _by_owner(self, candidates: list[_Candidate], namesakes: Sequence[OfferedPair]) -> dict[Path, list[_Candidate]]:
        """By visible file. A pair in a folder of the same words wins, so the others seldom need comparing."""
        by_words, owned = defaultdict(list), defaultdict(list)
        for pair in namesakes:
            by_words[self._place(pair).words].append(pair)
        for candidate in candidates:
            alike = [pair for pair in by_words[candidate.entry.folder.words] if self._likeness(candidate, pair)[0]]
            if owner := self._owner(candidate, alike or namesakes):
                owned[owner.rgb].append(candidate)
        return owned

    def _owner(self, candidate: _Candidate, namesakes: Sequence[OfferedPair]) -> OfferedPair | None:
        scores = [self._likeness(candidate, pair) for pair in namesakes]
        if scores.count(best := max(scores)) > 1:
            tied = [str(pair.rgb) for pair, score in zip(namesakes, scores, strict=True) if score == best]
            cause = f"it fits both {tied[0]} and {tied[1]}"
            raise BadFileError(candidate.entry.path, cause, "Keep the labels in folders named like the images'")
        return namesakes[scores.index(best)] if best[0] else None

    def _place(self, pair: OfferedPair) -> Folder:
        if (parent := pair.rgb.parent) not in self._places:
            root = self._source.root
            self._places[parent] = describe_folder(parent, root if parent.is_relative_to(root) else parent.parent)
        return self._places[parent]

    def _likeness(self, candidate: _Candidate, pair: OfferedPair) -> tuple[bool, int, bool]:
        theirs, ours = candidate.entry.folder, self._place(pair)
        split = ours.split or pair.split
        return theirs.split in (None, split) or not split, -len(theirs.words ^ ours.words), theirs.split == split

    def _best(self, candidates: list[_Candidate], pair: OfferedPair, side: Side) -> _Candidate:
        if len(candidates) == 1:
            return candidates[0]
        ranks = [
            (self._likeness(one, pair)[:2], one.side == side, one.side == "both", -_FORMATS.index(one.entry.suffix))
            for one in candidates
        ]
        top = max(ranks)
        best = [one for one, rank in zip(candidates, ranks, strict=True) if rank == top]
        if len({read_bytes(one.entry.path) if one.labels is None else repr(one.labels.boxes) for one in best}) > 1:
            raise OpvmError(
                f"{best[0].entry.path} and {best[1].entry.path} both label {pair.name}. Choose a folder with "
                "--labels, or import without them (--no-labels) and join them with `opvm merge`."
            )
        return best[0]

    def _labelling(self, candidate: _Candidate) -> Labelling:
        entry = candidate.entry
        if candidate.labels is not None:
            return Labelling.of(candidate.labels, candidate.side)
        if entry.suffix == ".xml":
            return Labelling(partial(read_voc, entry.path), candidate.side)
        if entry.folder not in self._text_readers:
            self._text_readers[entry.folder] = self._text_reader(entry.folder)
        return Labelling(partial(self._text_readers[entry.folder], entry.path), candidate.side)

    def _text_reader(self, folder: Folder) -> Callable[[Path, Size], ImageLabels]:
        """YOLO's ids mean something only within one folder, so each takes its nearest class list."""
        files = [one.path for one in self._tree.folders[folder] if self._is_label_file(one) and one.suffix == ".txt"]
        if is_dota(next(filter(None, map(read_bytes, files)), b"").decode(errors="replace")):
            return read_dota
        upwards = [folder.path, *(parent for parent in folder.path.parents if parent.is_relative_to(self._tree.root))]
        if path := self._choices.class_list or find_class_list(*upwards, self._source.root):
            names = read_class_list(path, files)
            self.classes |= dict.fromkeys(filter(None, names))
            return partial(_read_listed, path, names)
        return partial(_read_listed, None, self._usual_order(folder.path))

    def _is_label_file(self, entry: Entry) -> bool:
        is_list = entry.stem.replace("_", "").isalpha() and split_named(entry.stem)
        is_other = is_list or entry.name.lower() in CLASS_LIST_NAMES or _NO_LABELS.fullmatch(entry.stem)
        return not is_other and bool(self._key(entry.stem))


def _tree_of(labels: Path) -> Tree:
    if not labels.is_file():
        return read_tree(labels)
    folder = describe_folder(labels.parent, labels.parent)
    return Tree(labels.parent, {folder: [Entry(folder, labels.name, labels.stem, labels.suffix.lower())]})


def _read_listed(class_list: Path | None, names: Sequence[str], path: Path, size_wh: Size) -> ImageLabels:
    labels = read_yolo(path, names)
    for row in labels.bad_rows:
        if row.cause == UNLISTED_ID:  # the other ids may then be wrong too
            listed = f"{class_list} names {len(names)}" if class_list else "there is no class list"
            raise OpvmError(f"{row}, and {listed}. Complete the list, or give the right one with --class-list.")
    return labels
