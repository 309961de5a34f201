"""A pair's original pictures, from the source files that the dataset knows by their digests."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from opvm.building.captures import Frames, PhotoFrames
from opvm.building.spool import VideoFrames
from opvm.dataset.holding import held_originals
from opvm.dataset.layout import stored_file
from opvm.dataset.masks import read_masks
from opvm.dataset.reading import Dataset
from opvm.errors import BadFileError
from opvm.flights.content import file_digest
from opvm.flights.footage import Footage
from opvm.flights.listing import VIDEO_SUFFIXES
from opvm.flights.stacks import NumberedFrames, TiffStack
from opvm.flights.video import Video

_REMEDY = "Bring the original back there, or run `opvm build` on its new place"


def original_files(data: Dataset, pair: Mapping[str, Any], camera: str) -> list[Path]:
    """One file, or a folder's numbered frames. Raises BadFileError, which names the file to bring back."""
    root, name, files = (
        Path(data.manifest.sources[pair["source"]].location),
        pair[f"{camera}_file"],
        data.table("files"),
    )
    own = files[(files["source"] == pair["source"]) & files["digest"].notna()]
    found = own[own["path"] == name]
    if found.empty:
        found = own[own["path"].str.rpartition("/")[0].replace("", ".") == name] if len(own) else own
    if found.empty:
        raise BadFileError(root / (name or pair["name"]), "the dataset has no record of this original", _REMEDY)
    for path, digest, size, modified_ns in found[["path", "digest", "size", "modified_ns"]].itertuples(False, None):
        if not (file := root / path).is_file():
            raise BadFileError(file, "this original is missing", _REMEDY)
        stat = file.stat()
        if (stat.st_size, stat.st_mtime_ns) != (size, modified_ns) and file_digest(file) != digest:
            raise BadFileError(file, "it is not the file that the pair was built from", _REMEDY)
    return [root / path for path in found["path"]]


@contextmanager
def originals(data: Dataset, pair: Mapping[str, Any]) -> Iterator[Frames]:
    masks = read_masks(data.table("masks"), pair["rgb_mask"], pair["ir_mask"])
    if held := held_originals(data.path, pair["id"]):
        yield PhotoFrames(stored_file(data.path, held[0]), stored_file(data.path, held[1]), masks)
        return
    rgb, ir = original_files(data, pair, "rgb"), original_files(data, pair, "ir")
    if pair["rgb_frame"] is None:
        yield PhotoFrames(rgb[0], ir[0], masks)
        return
    with closing(Video(rgb[0])) as visible, closing(_thermal_footage(ir)) as thermal:
        if masks:
            visible.mask, thermal.mask = masks
        yield VideoFrames(visible, pair["rgb_frame"], thermal, pair["ir_frame"])


def _thermal_footage(files: list[Path]) -> Footage:
    if len(files) > 1:
        return NumberedFrames(files)
    return Video(files[0]) if files[0].suffix.lower() in VIDEO_SUFFIXES else TiffStack(files[0])
