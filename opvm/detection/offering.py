"""Pairs to detect in: a dataset's, or raw photos, which are registered first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opvm.arrays import Pixels
from opvm.dataset.layout import safe_name
from opvm.dataset.reading import Dataset
from opvm.errors import BadFileError, OpvmError
from opvm.flights.pairing import Found, PhotoPair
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
    left_out |= dict.fromkeys(map(str, found.videos), "it is a video, which `opvm build` turns into pairs")
    photos = []
    for photo, fault in zip(found.photos, in_parallel(_fault_of, found.photos), strict=True):
        if fault:
            left_out[str(fault.path)] = fault.cause
        else:
            photos.append(photo)
    results = register_rig([(photo.rgb, photo.ir) for photo in photos], progress=progress) if photos else []
    offered: dict[str, Offered] = {}
    for place, (photo, result) in enumerate(zip(photos, results, strict=True), 1):
        framing = frame(result.transform) if result.transform and result.verdict != "reject" else None
        if framing is None:
            left_out[str(photo.rgb)] = f"it could not be registered: {result.reason or 'the views barely overlap'}"
            continue
        name = safe_name(photo.name) or "pair"
        while name.lower() in offered:
            name += f"-{place}"
        offered[name.lower()] = Offered(
            name, photo.rgb, photo.ir, partial(_framed, photo, framing), framing, result.reason
        )
    if not offered:
        cause = next((f"{path}: {reason}" for path, reason in left_out.items()), "No photos were found")
        raise OpvmError(f"{cause}. No pair is left to detect in. Give a dataset, or photos that `opvm register` takes.")
    return list(offered.values()), left_out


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
