"""Putting an import's source, files, pairs and labels into the dataset's next state."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opvm.adapters.box_intake import BoxIntake
from opvm.adapters.coverage import IMPORTED, widen_classes
from opvm.adapters.intake import Taken
from opvm.adapters.offers import Offer, OfferedPair
from opvm.dataset.manifest import Source
from opvm.dataset.sources import FileState, add_source, as_text, record_files, relative_to_source
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.flights.pairing import LeftOut
from opvm.labels.boxes import Box


class Recorder:
    def __init__(self, writer: Writer, kind: str, offer: Offer, boxes: BoxIntake) -> None:
        self._writer, self._kind, self._offer, self.boxes = writer, kind, offer, boxes
        self.source = ""
        self.left_out = list(offer.left_out)
        self.ids: list[str] = []  # of every pair of the source so far, new or not
        self.added = 0
        self.labels_for_moved = 0  # not taken, as `opvm register --fix` has since cropped their images
        self.is_split_otherwise = False  # than the source says, as after --reshuffle
        self._offered = 0
        self._prefixes: dict[str, str] = {}
        self._labels: dict[str, tuple[list[Box], str | None]] = {}

    def name_source(self, digests: Iterable[str]) -> str:
        if not self.source:
            offer = self._offer
            source = Source(kind=self._kind, location=as_text(str(offer.root)), infrared=offer.infrared)
            self.source = add_source(self._writer, as_text(offer.name) or self._kind, source, digests)
            stored = self._writer.manifest.sources[self.source]
            stored.terms = offer.terms or stored.terms
            if offer.settled:
                stored.details["choices"] = dict(offer.settled)
            if self.boxes.class_map:
                stored.details["class_map"] = asdict(self.boxes.class_map)
        return self.source

    def read_labels(self, taken: Taken) -> None:
        """Call it while other threads copy the next images. `record` stores what it read."""
        try:
            if taken.pair.labelling and not taken.faults:
                self._labels[taken.id] = self.boxes.read(taken)
        except BadFileError as error:
            self.left_out.append(LeftOut(error.path, error.cause, "unreadable"))

    def record(self, batch: Sequence[Taken]) -> None:
        seen = {path: one for taken in batch for path, one in taken.seen.items()}
        self.name_source(one.digest for one in seen.values())
        rows = [
            taken.row | self._placed(taken.pair, self._offered + place)
            for place, taken in enumerate(batch)
            if taken.row
        ]
        self._offered += len(batch)
        whole = [taken for taken in batch if not taken.faults]
        self.added += sum(taken.row is not None for taken in whole)
        self.left_out += [LeftOut(path, why, state) for taken in batch for path, (state, why) in taken.faults.items()]
        if rows:
            pairs, own = self._writer.pairs, {row["rgb_file"] for row in rows} | {row["id"] for row in rows}
            # The record of a broken file gives way when the file is tried again.
            tried_again = among(pairs["id"], own) | ((pairs["source"] == self.source) & among(pairs["rgb_file"], own))
            gone = tried_again & pairs["rgb_path"].isna()
            unchanged = set(pairs["id"][gone]) & {row["id"] for row in rows if "skipped" in row}
            rows = [row for row in rows if row["id"] not in unchanged]
            self._writer.add_rows("pairs", rows, replacing=gone & ~pairs["id"].isin(unchanged))
        self.annotate({taken.id: taken.pair for taken in whole}, self._labels)
        self._labels = {}
        used: dict[Path, tuple[FileState, str]] = dict.fromkeys(seen, ("used", ""))
        record_files(self._writer, self.source, used | self.unused_files(), seen)

    def unused_files(self) -> dict[Path, tuple[FileState, str]]:
        return {one.path: (one.kind, as_text(one.reason)) for one in self.left_out}

    def annotate(self, pairs: Mapping[str, OfferedPair], labels: Mapping[str, tuple[list[Box], str | None]]) -> None:
        """Give pairs the source's labels, splits and groups, except where someone has worked on them since."""
        writer = self._writer
        self.ids += pairs
        stored = writer.pairs[among(writer.pairs["id"], pairs)]
        changes: dict[str, dict[str, Any]] = {}
        boxes = {}
        moved = set(stored["id"][stored["crop"].notna()]) if self._offer.is_aligned else set()
        ids, origins, splits = (stored[column].fillna("").tolist() for column in ("id", "label_origin", "split"))
        offered = (pairs[pair_id].split for pair_id in ids)
        self.is_split_otherwise |= any(
            own and split and own != split for own, split in zip(offered, splits, strict=True)
        )
        for pair_id, origin, split in zip(ids, origins, splits, strict=True):
            pair, change = pairs[pair_id], changes.setdefault(pair_id, {})
            if not split and (pair.split or pair.group):
                change |= {"split": None if self.is_split_otherwise else pair.split, "group": pair.group}
            if pair_id in labels and not origin and pair_id in moved:
                self.labels_for_moved += 1
            elif pair.labelling and pair_id in labels and origin in ("", IMPORTED):
                boxes[pair_id], change["label_issue"] = labels[pair_id]
                if not origin:
                    change["labelled_on"] = pair.labelling.drawn_on
        writer.update_pairs(changes)
        if boxes:
            manifest, source = writer.manifest, writer.manifest.sources[self.source]
            widen_classes(writer, self.boxes.dataset_classes)
            labelled = {*self.boxes.labelled_classes, *(source.labelled_classes or ())}
            source.labelled_classes = [name for name in manifest.classes if name in labelled]
            writer.set_labels(boxes, IMPORTED)

    def _placed(self, pair: OfferedPair, sequence: int) -> dict[str, Any]:
        return {
            "source": self.source,
            "sequence": sequence,
            "rgb_file": self._relative(pair.rgb),
            "ir_file": self._relative(pair.ir),
        }

    def _relative(self, path: Path) -> str:
        folder, name = os.path.split(path)
        if folder not in self._prefixes:
            self._prefixes[folder] = relative_to_source(self._writer, self.source, Path(folder, "x"))[:-1]
        return self._prefixes[folder] + as_text(name)
