"""Reading stored pairs no larger than a job needs, and the table of their thumbnails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opvm.arrays import Pixels
from opvm.curation.batches import for_each
from opvm.curation.glances import View, shrunk, view_side
from opvm.curation.hashes import SIDE, is_flat, thumbnail
from opvm.dataset.stamps import stamp_of
from opvm.dataset.tables import among
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.imaging.graphics import MANY_VIEWS
from opvm.imaging.masking import find_masks
from opvm.imaging.scene_mask import Masks, SceneMask
from opvm.progress import Progress
from opvm.upkeep.stored import read_stored, stored_digest

THUMBNAILS = "thumbnails"
_USUAL_SIDE = 640  # of a thermal sensor; public sets often enlarge their pictures


class _Thumbnail(NamedTuple):
    pixels: bytes
    digest: str | None


@dataclass(frozen=True)
class StoredPair:
    rgb_path: Path
    ir_path: Path
    side: int  # the longer one; 0 if the row does not say
    sensor_side: int
    masks: Callable[[], Masks | None] = field(default=lambda: None, compare=False)  # found when first asked for

    def stamp(self) -> tuple[object, ...]:
        """The same for as long as what is measured on its pictures stays so."""
        return self.ir_path.name, self.side, self.sensor_side, stamp_of(self.rgb_path), stamp_of(self.ir_path)

    def grey(self, path: Path, side: int, least: int | None = None) -> Pixels:
        """With its longer side at most this, or as little as `least` if that lets a JPEG be decoded smaller."""
        shrink = next((step for step in (8, 4, 2) if self.side >= step * (least or side)), 1)
        return shrunk(read_stored(path, grey=True, shrink=shrink), side)

    def view(self, path: Path) -> View:
        # A stored thermal picture is enlarged, and holds no more than its sensor did.
        side = view_side(self.sensor_side if path == self.ir_path else self.side)
        return View.of(self.grey(path, side), side, self.mask(path))

    def mask(self, path: Path) -> SceneMask | None:
        if masks := self.masks():
            return masks.ir if path == self.ir_path else masks.rgb
        return None

    def thumbnail(self, path: Path) -> Pixels:
        return thumbnail(self.grey(path, 4 * SIDE))


def enlargement_of(pair: Mapping[Any, Any]) -> float:
    """The pair's pixels to a thermal pixel. An import does not say, so its sensor is taken to be the usual one."""
    if pd.notna(pair["verdict"]) and pd.notna(pair["error_px"]) and pair["error_px"] > 0:
        return float(pair["error_output_px"] / pair["error_px"])
    stated = _USUAL_SIDE if pd.isna(pair["ir_width"]) else max(pair["ir_width"], pair["ir_height"])
    return float(max(max(pair["width"], pair["height"]) / min(stated, _USUAL_SIDE), 1))


def stored_pairs(folder: Path, pairs: pd.DataFrame) -> list[StoredPair]:
    sides = pairs[["width", "height"]].max(axis=1).fillna(0)
    sensor_sides = pairs[["ir_width", "ir_height"]].max(axis=1).fillna(_USUAL_SIDE)
    columns = pairs["rgb_path"], pairs["ir_path"], sides, sensor_sides, masks_of_imports(folder, pairs)
    return [
        StoredPair(folder / rgb, folder / ir, int(side), int(sensor_side), masks)
        for rgb, ir, side, sensor_side, masks in zip(*(column.tolist() for column in columns), strict=True)
    ]


def masks_of_imports(folder: Path, pairs: pd.DataFrame) -> "pd.Series[Any]":
    """For each pair, a function that gives its masks. A build removes borders and graphics; an import keeps them."""

    def find(paths: list[list[str]]) -> Masks | None:
        def read(places: Sequence[int]) -> Iterator[tuple[Pixels, Pixels]]:
            for rgb, ir in (paths[place] for place in places):
                with suppress(BadFileError):  # whoever needs the pair names the fault
                    yield read_stored(folder / rgb, grey=True), read_stored(folder / ir, grey=True)

        return find_masks(read, len(paths)) if len(paths) >= MANY_VIEWS else None

    finders = np.full(len(pairs), lambda: None, object)
    imported = pairs[["source", "width", "height", "rgb_path", "ir_path"]].reset_index(drop=True)
    for _, own in imported[pairs["verdict"].isna().to_numpy()].groupby(["source", "width", "height"]):
        finders[own.index] = cache(partial(find, own[["rgb_path", "ir_path"]].to_numpy().tolist()))
    return pd.Series(finders, pairs.index)


def in_shooting_order(pairs: pd.DataFrame) -> pd.DataFrame:
    """Sources stay in the order in which they were added."""
    order = np.lexsort((pairs["sequence"].to_numpy(float, na_value=np.nan), pd.factorize(pairs["source"])[0]))
    return pairs.iloc[order].reset_index(drop=True)


def thumbnails_of(writer: Writer, pairs: pd.DataFrame, progress: Progress, *, verify: bool) -> Pixels:
    """One for each pair: the thermal picture's, or the visible one's if that is flat. Each is made only once.

    Pictures get replaced, by a mend or by hand, and `verify` reads the files to notice that.
    """
    notes, table = writer.notebook.notes(THUMBNAILS), writer.table(THUMBNAILS)
    due = pairs if verify else pairs[~among(pairs["id"], table["id"].tolist())]
    columns = (table[name].tolist() for name in ("id", "pixels", "digest"))
    known = {id_: _Thumbnail(*entry) for id_, *entry in zip(*columns, strict=True)} if verify else {}

    def made(pair: StoredPair) -> tuple[Pixels, str]:
        thermal = pair.thumbnail(pair.ir_path)
        is_visible = bool(is_flat(thermal))
        return pair.thumbnail(pair.rgb_path) if is_visible else thermal, _digest(pair, is_visible)

    def renewed(item: tuple[str, StoredPair]) -> tuple[str, bytes, str] | None:
        (pair_id, pair), old = item, known.get(item[0])
        if old and isinstance(old.digest, str) and old.digest == _digest(pair, " " in old.digest):
            return None
        pixels, digest = notes.once(pair.stamp(), lambda: made(pair))
        return pair_id, pixels.tobytes(), digest

    items = list(zip(due["id"].tolist(), stored_pairs(writer.path, due), strict=True))
    if rows := list(filter(None, for_each(renewed, items, "Hashing", progress))):
        new = pd.DataFrame(rows, columns=["id", *_Thumbnail._fields])
        writer.add_rows(THUMBNAILS, new, replacing=among(table["id"], new["id"].tolist()))
    table = writer.table(THUMBNAILS)
    pixels = table["pixels"].to_numpy()[pd.Index(table["id"]).get_indexer(pd.Index(pairs["id"]))]
    return np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, SIDE, SIDE)


def _digest(pair: StoredPair, with_visible: bool) -> str:
    return " ".join(stored_digest(path) for path in [pair.ir_path, *[pair.rgb_path] * with_visible])
