"""Storing offered pairs' images, and making their rows."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from opvm.adapters import pictures
from opvm.adapters.offers import Offer, OfferedPair
from opvm.adapters.pictures import Converted, Picture
from opvm.arrays import Pixels, Size
from opvm.dataset import layout
from opvm.dataset.sources import Seen, as_text
from opvm.dataset.stamps import Stamp, stamp, stamp_of
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.flights.content import file_digest, pair_content
from opvm.imaging.encoding import jpeg, lossless
from opvm.imaging.resizing import resized
from opvm.imaging.stills import read_thermal
from opvm.imaging.stretch import Levels, levels_of, steady_levels, stretch
from opvm.parallel import in_parallel, stop_if_abandoned

_AT_ONCE = 16  # pairs to a task: handing over one takes as long as copying it
_FILE_COLUMNS = ("rgb_path", "ir_path", "radiometric_path")

Fault = tuple[Literal["unpaired", "unreadable", "spare"], str]


@dataclass(slots=True)
class Taken:
    """What became of an offered pair."""

    pair: OfferedPair
    id: str = ""
    row: dict[str, Any] | None = None  # None if the dataset has the pair already
    seen: dict[Path, Seen] = field(default_factory=dict)
    faults: dict[Path, Fault] = field(default_factory=dict)  # of a pair that is left out
    rgb_size_wh: Size = (0, 0)  # of the files, upright
    ir_size_wh: Size = (0, 0)
    orientations: tuple[int, int] = (1, 1)
    levels: Levels | None = None
    stamps: list[Stamp] = field(default_factory=list)  # of the files, as they were read


class Intake:
    def __init__(self, writer: Writer, offer: Offer, *, link: bool) -> None:
        self._writer, self._offer, self._link = writer, offer, link
        stored = writer.pairs[writer.pairs["rgb_path"].notna()]
        ids, names = stored["id"].tolist(), {as_text(pair.name) for pair in offer.pairs}
        self._stored = set(ids)
        unmoved = stored[stored["crop"].isna()]
        self._restorable = dict(
            zip(unmoved["id"], zip(unmoved["rgb_path"], unmoved["ir_path"], strict=True), strict=True)
        )
        # Equal pictures under two names are two pairs in one source, and one pair if a name has only changed.
        self._renamed = {
            content: pair_id
            for pair_id, name, content in zip(ids, stored["name"], stored["content"], strict=True)
            if name not in names
        }
        self._locks = [threading.Lock() for _ in range(64)]
        self._firsts: dict[str, OfferedPair] = {}
        self._notes = writer.notebook.notes("images", link, offer.crops, offer.is_public, offer.names_restart)
        self._written: dict[str, str] = {}  # each file's digest

    def take(self, pairs: Sequence[OfferedPair]) -> Iterator[Taken]:
        chunks = (pairs[start : start + _AT_ONCE] for start in range(0, len(pairs), _AT_ONCE))
        for taken in chain.from_iterable(in_parallel(lambda some: [*map(self._take, some)], chunks)):
            first = self._firsts.setdefault(taken.id, taken.pair)
            if first is not taken.pair:
                taken.row, taken.levels = None, None
                copy: Fault = "spare", f"it is a copy of another pair ({first.rgb})"
                taken.faults = dict.fromkeys((taken.pair.rgb, taken.pair.ir), copy)
            yield taken

    def unused_files(self, pairs: pd.DataFrame) -> list[str]:
        """What this run or an interrupted one wrote, and none of these pairs has."""
        written = set(self._written).union(*(files for files, _ in self._notes.values()))
        return sorted(written.difference(*(pairs[column].tolist() for column in _FILE_COLUMNS)))

    def render_measured(self, batch: Sequence[Taken]) -> None:
        """Write the 8-bit pictures of measured values, with levels that stay steady along each folder."""
        folders = defaultdict(list)
        for taken in batch:
            if taken.levels and taken.row:
                folders[taken.pair.folder].append((taken.row, taken.levels))
        for found in folders.values():
            steady = zip((row for row, _ in found), steady_levels([levels for _, levels in found]), strict=True)
            for _ in in_parallel(lambda job: self._render(*job), steady):
                pass

    def _render(self, row: dict[str, Any], levels: Levels) -> None:
        key = row["id"], row["content"], levels
        if (path := self._recall(key)) is None:
            values = read_thermal(self._writer.path / row["radiometric_path"]).values
            path = self._store("infrared", row["id"], _stretched(values, levels, row))
            self._note(key, [path], path)
        row["ir_path"], (row["ir_low"], row["ir_high"]) = path, levels

    def _note(self, key: object, paths: Iterable[str], value: object) -> None:
        self._notes.put(key, [{path: self._written[path] for path in paths}, value])

    def _recall(self, key: object) -> Any:
        """What an interrupted import noted, provided that the files which it wrote are whole."""
        files, value = self._notes.get(key) or ({}, None)
        with suppress(OSError):
            if all(file_digest(self._writer.path / path) == digest for path, digest in files.items()):
                return value
        return None

    def _take(self, pair: OfferedPair) -> Taken:
        stop_if_abandoned()
        files = pair.rgb, pair.ir
        stamps = (stamp_of(path, by_content_time=self._link) for path in files)
        if self._notes and (noted := self._recall(_key(pair, stamps))):
            row, seen, sizes, levels = noted
            if row["id"] not in self._stored and row["content"] not in self._renamed:
                by_path = {path: Seen(*its) for path, its in zip(files, seen, strict=True)}
                rgb_size, ir_size, orientations = map(tuple, sizes)
                return Taken(pair, row["id"], row, by_path, {}, rgb_size, ir_size, orientations, levels)
        taken = self._take_anew(pair)
        if (row := taken.row) and not taken.faults:
            seen = [[*vars(taken.seen[path]).values()] for path in files]
            sizes = [*map(list, (taken.rgb_size_wh, taken.ir_size_wh, taken.orientations))]
            key = _key(pair, taken.stamps)
            self._note(key, (row[name] for name in _FILE_COLUMNS if name in row), [row, seen, sizes, taken.levels])
        return taken

    def _take_anew(self, pair: OfferedPair) -> Taken:
        taken, name = Taken(pair), as_text(pair.name)
        originals, fault = [], None
        for path in (pair.rgb, pair.ir):
            try:
                originals.append(pictures.read_original(path))
                taken.seen[path] = originals[-1].seen
                taken.stamps.append(stamp(originals[-1].stat, by_content_time=self._link))
            except BadFileError as error:
                fault = fault or error
        digests = [as_text(pair.folder), name] if fault else [original.seen.digest for original in originals]
        content = pair_content(digests[0], digests[1], pair.folder if self._offer.names_restart else "")
        taken.id = layout.pair_id(name, content)
        taken.id = taken.id if taken.id in self._stored else self._renamed.get(content, taken.id)
        row = {"id": taken.id, "name": name, "content": content}
        try:
            if fault:
                raise fault
            rgb = pictures.examine(originals[0], is_thermal=False)
            ir = pictures.examine(originals[1], is_thermal=True)
            taken.rgb_size_wh, taken.ir_size_wh = rgb.size_wh, ir.size_wh
            taken.orientations = rgb.orientation, ir.orientation
            if taken.id in self._stored:
                self._restore(taken.id, rgb, ir)
            elif misfit := self._misfit(rgb, ir):
                taken.faults = {pair.rgb: ("unpaired", misfit), pair.ir: ("unpaired", misfit)}
                taken.row = row | {"skipped": misfit}
            else:
                with self._locks[hash(taken.id) % len(self._locks)]:  # a copy of this pair has the same file names
                    taken.row = row | self._store_pair(taken, rgb, ir)
        except BadFileError as error:
            partner = pair.ir if error.path == pair.rgb else pair.rgb
            taken.faults = {error.path: ("unreadable", error.cause), partner: ("unpaired", "its partner is unreadable")}
            taken.row = row | {"skipped": as_text(f"{error.path.name}: {error.cause}")}
        return taken

    def _restore(self, pair_id: str, rgb: Picture, ir: Picture) -> None:
        """Put back a stored image that has gone missing."""
        crops, is_public = self._offer.crops, self._offer.is_public
        for path, picture in zip(self._restorable.get(pair_id, ()), (rgb, ir), strict=False):
            if (self._writer.path / path).exists():
                continue
            if picture is rgb:
                image: Converted | Pixels | None = pictures.convert_visible(rgb, crops)
            else:
                image = pictures.convert_thermal(ir, pictures.cropped_size(rgb, crops), crops, is_known_grey=is_public)
            if isinstance(image, np.ndarray):
                row = self._writer.snapshot().pair(pair_id)
                image = _stretched(image, (row["ir_low"], row["ir_high"]), row)
            self._writer.replace_image(path, (image or picture.original).data)

    def _misfit(self, rgb: Picture, ir: Picture) -> str | None:
        sizes = [pictures.cropped_size(picture, self._offer.crops) for picture in (rgb, ir)]
        if sizes[0] == sizes[1] or (not self._offer.is_public and pictures.have_one_shape(*sizes)):
            return None
        stated = "visible {}x{}, thermal {}x{}".format(*sizes[0], *sizes[1])
        return f"the two images are not aligned ({stated}); register them with `opvm build`"

    def _store_pair(self, taken: Taken, rgb: Picture, ir: Picture) -> dict[str, Any]:
        crops = self._offer.crops
        size, sensor = pictures.cropped_size(rgb, crops), pictures.cropped_size(ir, crops)
        visible = pictures.convert_visible(rgb, crops)
        thermal = pictures.convert_thermal(ir, size, crops, is_known_grey=self._offer.is_public)
        row = (rgb.columns or ir.columns) | {"rgb_path": self._store("images", taken.id, visible or rgb)}
        if isinstance(thermal, np.ndarray):
            row["radiometric_path"] = self._store("radiometric", taken.id, Converted(*lossless(thermal)))
            taken.levels, sensor = levels_of(thermal), (thermal.shape[1], thermal.shape[0])
        else:
            row["ir_path"] = self._store("infrared", taken.id, thermal or ir)
        row["width"], row["height"] = row["rgb_width"], row["rgb_height"] = size
        row["ir_width"], row["ir_height"] = sensor
        row["ir_file_width"], row["ir_file_height"] = ir.size_wh
        return row

    def _store(self, folder: layout.ImageFolder, pair_id: str, image: Picture | Converted) -> str:
        if isinstance(image, Converted):
            path = self._writer.shelf.store(folder, pair_id + image.suffix, image.data)
            digest = pictures.digest_as_file(self._writer.path / path, image.data)
        else:
            original = image.original
            name = pair_id + original.path.suffix
            linked = self._writer.shelf.store_link(folder, name, original.path) if self._link else None
            path = linked or self._writer.shelf.store(folder, name, original.data)
            digest = original.seen.digest
        self._written[path] = digest
        return path


def _key(pair: OfferedPair, stamps: Iterable[Stamp]) -> object:
    return pair.name, pair.folder, str(pair.rgb), str(pair.ir), *stamps


def _stretched(values: Pixels, levels: Levels, row: dict[str, Any]) -> Converted:
    return Converted(jpeg(resized(stretch(values, levels), (row["width"], row["height"]))), ".jpg")
