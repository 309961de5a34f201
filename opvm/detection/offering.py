"""Pairs to detect in: a dataset's, or raw photos, which are registered first; and a source's recordings."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from opvm.arrays import Pixels
from opvm.dataset.layout import safe_name
from opvm.dataset.reading import Dataset
from opvm.errors import BadFileError, OpvmError
from opvm.flights.consecutive import LARGEST_THERMAL_PIXELS
from opvm.flights.footage import Footage
from opvm.flights.names import Spectrum
from opvm.flights.pairing import Found, PhotoPair
from opvm.flights.recordings import Clip, Recording, pair_clips, place_of
from opvm.flights.video import Video
from opvm.imaging.stills import read_thermal, read_visible
from opvm.parallel import in_parallel
from opvm.progress import Progress
from opvm.registration.framing import Framing, frame
from opvm.registration.pictures import register_rig, to_8_bit


@dataclass(frozen=True)
class Offered:
    id: str  # safe as a file name
    rgb: Path
    ir: Path
    read: Callable[[], tuple[Pixels, Pixels]]  # both pictures on one pixel grid
    framing: Framing | None = None  # of a raw pair
    doubt: str = ""  # why its registration did not pass
    facts: Mapping[str, float] = field(default_factory=dict)  # of a video's frames: their numbers and times


def dataset_pairs(data: Dataset, split: str | None) -> list[Offered]:
    """The kept pairs, labelled or not."""
    pairs = data.pairs[(data.pairs["status"] == "kept") & data.pairs["rgb_path"].notna()]
    pairs = pairs[pairs["split"] == split] if split else pairs
    if pairs.empty:
        raise OpvmError(
            f"{data.path} has no kept pairs{f' in {split}' * bool(split)}. See `opvm review` and `opvm split`."
        )
    return [
        Offered(safe_name(pair_id, 200), data.path / rgb, data.path / ir, partial(data.images, pair_id))
        for pair_id, rgb, ir in pairs[["id", "rgb_path", "ir_path"]].itertuples(index=False)
    ]


def registered_pairs(found: Found, progress: Progress) -> tuple[list[Offered], dict[str, str]]:
    """The photo pairs that could be registered, and the other files with the reason for each."""
    left_out = {str(one.path): one.reason for one in found.left_out if one.kind != "spare"}
    photos = []
    for photo, fault in zip(found.photos, in_parallel(_fault_of, found.photos), strict=True):
        if fault:
            left_out[str(fault.path)] = fault.cause
        else:
            photos.append(photo)
    results = register_rig([(photo.rgb, photo.ir) for photo in photos], progress=progress) if photos else []
    offered: list[Offered] = []
    taken: set[str] = set()
    for place, (photo, result) in enumerate(zip(photos, results, strict=True), 1):
        framing = frame(result.transform) if result.transform and result.verdict != "reject" else None
        if framing is None:
            left_out[str(photo.rgb)] = f"it could not be registered: {result.reason or 'the views barely overlap'}"
            continue
        name = unused_name(photo.name, taken, place)
        offered.append(Offered(name, photo.rgb, photo.ir, partial(_framed, photo, framing), framing, result.reason))
    return offered, left_out


def unused_name(stem: str, taken: set[str], place: int) -> str:
    """Safe as a file name, and from now on taken."""
    name = safe_name(stem) or "pair"
    while name.lower() in taken:
        name += f"-{place}"
    taken.add(name.lower())
    return name


def open_recordings(
    videos: Iterable[Path], ir: Path | None, stack: ExitStack
) -> tuple[list[Recording], dict[str, str]]:
    """The videos that go together, and the others with the reason for each. `ir` is, or holds, the thermal ones."""
    places: dict[Path, list[Clip]] = defaultdict(list)
    left_out = {}
    for path in videos:
        try:
            footage = stack.enter_context(closing(Video(path)))
        except BadFileError as error:
            left_out[str(path)] = f"{error.cause}. {error.remedy}"
            continue
        spectrum: Spectrum | None = ("thermal" if path.is_relative_to(ir) else "visible") if ir else None
        places[ir or place_of(path)].append(Clip(footage, spectrum))
    recordings = []
    for clips in places.values():
        if [clip.spectrum for clip in clips] == ["visible", "thermal"]:
            _refuse_swapped(clips[0].footage, clips[1].footage)
            recordings.append(Recording(clips[0], clips[1], 0.0))
        else:
            paired, others = pair_clips(clips)
            recordings += paired
            left_out |= {str(one.path): one.reason for one in others if one.kind != "spare"}
    return recordings, left_out


def _refuse_swapped(rgb: Footage, ir: Footage) -> None:
    is_larger, is_huge = (math.prod(ir.size_wh) > pixels for pixels in (math.prod(rgb.size_wh), LARGEST_THERMAL_PIXELS))
    if is_larger and (is_huge or rgb.palette.name == "grey" != ir.palette.name):
        raise OpvmError(f"{ir.path} looks visible and {rgb.path} thermal. Swap --rgb and --ir.")


def _fault_of(photo: PhotoPair) -> BadFileError | None:
    """One broken file would otherwise stop the whole rig's registration."""
    try:
        read_visible(photo.rgb, grey=True, shrink=8)
        read_thermal(photo.ir)
    except BadFileError as error:
        return error
    return None


def _framed(photo: PhotoPair, framing: Framing) -> tuple[Pixels, Pixels]:
    return framing.visible(read_visible(photo.rgb)), framing.thermal(to_8_bit(read_thermal(photo.ir).values))
