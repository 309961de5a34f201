"""Reading stored pairs no larger than a job needs, and the table of their thumbnails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opvm.arrays import Pixels
from opvm.curation.batches import for_each
from opvm.curation.glances import View, shrunk, view_side
from opvm.curation.hashes import SIDE, is_flat, thumbnail
from opvm.dataset.stamps import stamp_of
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.progress import Progress
from opvm.upkeep.stored import RESTORE, read_stored, stored_digest

THUMBNAILS = "thumbnails"
_USUAL_SIDE = 640  # of a thermal sensor; public sets often enlarge their pictures


class _Thumbnail(NamedTuple):
    size: int
    pixels: bytes
    digest: str | None


@dataclass(frozen=True)
class StoredPair:
    rgb_path: Path
    ir_path: Path
    side: int  # the longer one; 0 if the row does not say
    sensor_side: int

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
        return View.of(self.grey(path, side), side)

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
    columns = pairs["rgb_path"], pairs["ir_path"], sides, sensor_sides
    return [
        StoredPair(folder / rgb, folder / ir, int(side), int(sensor_side))
        for rgb, ir, side, sensor_side in zip(*(column.tolist() for column in columns), strict=True)
    ]


def in_shooting_order(pairs: pd.DataFrame) -> pd.DataFrame:
    """Sources stay in the order in which they were added."""
    order = np.lexsort((pairs["sequence"].to_numpy(float, na_value=np.nan), pd.factorize(pairs["source"])[0]))
    return pairs.iloc[order].reset_index(drop=True)


def thumbnails_of(
    writer: Writer, ids: Sequence[str], stored: Sequence[StoredPair], progress: Progress, *, verify: bool
) -> Pixels:
    """One for each pair: the thermal picture's, or the visible one's if that is flat. Each is made only once.

    Pictures get replaced, by a mend or by hand. The size mostly tells, and `verify` reads the files to be sure.
    """
    notes, table = writer.notebook.notes(THUMBNAILS), writer.table(THUMBNAILS)
    columns = (table[name].tolist() for name in ("id", "size", "pixels", "digest"))
    known = {id_: _Thumbnail(*entry) for id_, *entry in zip(*columns, strict=True)}

    def made(pair: StoredPair) -> tuple[Pixels, str]:
        thermal = pair.thumbnail(pair.ir_path)
        is_visible = bool(is_flat(thermal))
        return pair.thumbnail(pair.rgb_path) if is_visible else thermal, _digest(pair, is_visible)

    def current(place: int) -> _Thumbnail:
        pair, old = stored[place], known.get(ids[place])
        if old and isinstance(old.digest, str) and old.digest == _digest(pair, " " in old.digest):
            return old
        pixels, digest = notes.once(pair.stamp(), lambda: made(pair))
        return _Thumbnail(sizes[place], pixels.tobytes(), digest)

    sizes = [_size(pair.ir_path) for pair in stored]
    due = [place for place, id_ in enumerate(ids) if verify or id_ not in known or known[id_].size != sizes[place]]
    found = zip((ids[place] for place in due), for_each(current, due, "Hashing", progress), strict=True)
    if new := {id_: entry for id_, entry in found if entry is not known.get(id_)}:
        known |= new
        rows = [(id_, *entry) for id_, entry in known.items()]
        writer.set_table(THUMBNAILS, pd.DataFrame(rows, columns=["id", *_Thumbnail._fields]))
    return np.frombuffer(b"".join(known[id_].pixels for id_ in ids), np.uint8).reshape(-1, SIDE, SIDE)


def _digest(pair: StoredPair, with_visible: bool) -> str:
    return " ".join(stored_digest(path) for path in [pair.ir_path, *[pair.rgb_path] * with_visible])


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise BadFileError(path, "the image is missing", RESTORE) from error
