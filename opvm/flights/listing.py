"""Finding the photos and videos under a folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from opvm.errors import BadFileError
from opvm.flights.names import Name, natural_order, parse_name
from opvm.imaging.metadata import PhotoInfo, read_info
from opvm.imaging.stills import IMAGE_SUFFIXES

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".ts", ".mts", ".mpg", ".mpeg", ".wmv", ".webm"})

_CACHE_FOLDERS = frozenset(
    {"misc", "thm", "thumb", "thumbs", "thumbnail", "thumbnails", "cache", "lost.dir"}
    | {"@eadir", "__macosx", "$recycle.bin", "system volume information"}
)

Place = tuple[str, ...]  # a folder, relative to the source


@dataclass(eq=False, slots=True)
class Photo:
    """An image file on its way through pairing."""

    path: Path
    stem: str
    suffix: str  # lower case
    name: Name
    is_settled: bool = False  # paired, or passed over on purpose
    info: PhotoInfo | None = None  # only once asked for
    fault: str | None = None

    def read_header(self) -> PhotoInfo | None:
        if self.info is None and self.fault is None:
            try:
                self.info = read_info(self.path)
            except BadFileError as error:
                self.fault = error.cause
        return self.info


@dataclass(frozen=True)
class Listing:
    photos: dict[Place, list[Photo]]
    videos: list[Path]


def list_media(root: Path, *, skip: Path | None = None) -> Listing:
    """Everything under `root` but hidden files, caches, datasets and the folder `skip`."""
    if not root.is_dir():
        raise BadFileError(root, "it is no folder" if root.exists() else "it does not exist", "Check the path")
    listing = Listing({}, [])
    seen = {skip.resolve()} if skip else set()
    for top, folders, files in os.walk(root, followlinks=True):
        folder = Path(top)
        real = folder.resolve()
        if real in seen or "opvm.yaml" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((f for f in folders if f[0] != "." and f.lower() not in _CACHE_FOLDERS), key=natural_order)
        photos = listing.photos[folder.relative_to(root).parts] = []
        for file in sorted(files):
            stem, dot, extension = file.rpartition(".")
            suffix = dot + extension.lower()
            if file[0] == ".":
                continue
            if suffix in IMAGE_SUFFIXES:
                photos.append(Photo(folder / file, stem, suffix, parse_name(stem)))
            elif suffix in VIDEO_SUFFIXES:
                listing.videos.append(folder / file)
    return listing


def best_format_first(photo: Photo) -> int:
    """A sort key for copies of one picture: a TIFF or PNG can hold measured values, a JPEG mostly cannot."""
    return {".tif": 0, ".tiff": 0, ".png": 1}.get(photo.suffix, 2)
