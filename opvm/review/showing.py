"""What the page is told about a pair, and the pictures that it is sent."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

import pandas as pd

from opvm.annotating.ballots import boxes_by
from opvm.arrays import Pixels
from opvm.dataset.journal import Affine, Placement, edits_in
from opvm.dataset.layout import stored_file
from opvm.dataset.offsets import OFFSETS
from opvm.dataset.reading import Dataset
from opvm.errors import OpvmError
from opvm.review.desk import Desk
from opvm.review.queues import has_seen
from opvm.review.rows import Row, geometry_of, row_of, waiting_edits

if TYPE_CHECKING:
    from opvm.dataset.writing import Writer
    from opvm.review.restoring import Staged
    from opvm.upkeep.moving import Pinned

Layer = Literal["rgb", "ir", "edges", "tile-visible", "tile-thermal", "tile-edges"]
_SHOWN = (
    "id", "name", "source", "split", "verdict", "error_px", "error_output_px", "tie_points", "light", "height_m",
    "rgb_time_s", "rgb_frame", "width", "height", "duplicate_of", "label_digest", "label_issue", "error_basis",
)  # fmt: skip
# A dropped pair stays where it was first shown, though a neighbour that is mended meanwhile would suggest otherwise.
_PLACEMENTS: dict[tuple[Path, str], Placement] = {}
_MEDIA_TYPES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}


def summary(desk: Desk, pair: Row, reviewer: str, *, blind: bool) -> Row:
    """With `blind`, a second opinion is not told the first."""
    place, words = desk.places[pair["id"]], desk.words.get(pair["id"], [])
    own = next((word.action for word in words if word.by == reviewer), None)
    is_hidden = blind and own is None and desk.now["decision"][place] != "disputed"
    state = desk.undecided if is_hidden else desk.now
    return {column: pair[column] for column in _SHOWN} | {
        "status": state["status"][place],
        "reason": state["reason"][place],
        "disputed": desk.now["decision"][place] == "disputed",
        "own": own if has_seen(desk, pair["id"], reviewer) else None,
        "words": [] if is_hidden else [word.model_dump(include={"by", "action", "at", "note"}) for word in words],
        "stored": pair["rgb_path"] is not None,
        "geometry": geometry_of(pair),
        "last_mend": last_mend(desk, pair["id"]),
        "generation": desk.data.manifest.generation,
    }


def last_mend(desk: Desk, pair_id: str) -> str:
    return next((one.step for one in reversed(desk.made.get(pair_id, ())) if one.mend), "")


def detail(desk: Desk, pair_id: str, reviewer: str, *, blind: bool) -> Row:
    """A mend or a choice that waits for a writer is shown as if it had been carried out."""
    data = desk.data
    pair = row_of(data, pair_id)
    waiting = waiting_edits(pair, desk.made.get(pair_id, ()))
    mend = next((one.mend for one in waiting if one.mend), None)
    choice = next((one.choice for one in waiting if one.choice), None)
    own = data.boxes[data.boxes["id"] == pair_id]
    boxes = boxes_by(own, "id", [pair_id])[pair_id]
    found = summary(desk, pair, reviewer, blind=blind) | {
        "boxes": choice.boxes if choice else boxes,
        "problem": "".join(edit.problem for edit in edits_in(pair["edits"])[-1:]),
        "waiting": mend and {"matrix": mend.matrix, "pinned": pinned_in(data, pair_id)},
        "dispute": None,
        "misaligned_region": None if mend or pair["misaligned_region"] is None else list(pair["misaligned_region"]),
        "objects_apart": _objects_apart(pair, own) if pair["object_issue"] and not mend else [],
    }
    if pair["label_issue"] and not choice:
        from opvm.review.choosing import dispute_of

        found["dispute"] = dispute_of(data, pair)
    return found


def _objects_apart(pair: Row, boxes: pd.DataFrame) -> list[Row]:
    """The boxes that sent the pair to review, as they were drawn, each with its offset."""
    from opvm.upkeep.object_offsets import far_boxes

    far = boxes[far_boxes(pair, boxes[["cx", "cy", "w", "h"]].to_numpy(float), boxes[OFFSETS].to_numpy(float))]
    drawn = boxes_by(far, "id", [pair["id"]])[pair["id"]]
    return [
        {"box": box, "offset_px": offset, "drawn_on": pair["labelled_on"] or "rgb"}
        for box, offset in zip(drawn, far[OFFSETS].to_numpy(float).tolist(), strict=True)
    ]


def with_originals(data: Dataset, found: Row) -> Row:
    """For a pair with no images: its size once it is laid out from its originals, or which file is missing."""
    try:
        width, height = staged(data, found["id"]).framing.size_wh
    except OpvmError as error:
        return found | {"missing": str(error), "has_preview": row_of(data, found["id"])["preview_path"] is not None}
    return found | {"width": width, "height": height, "geometry": shown_geometry(data, row_of(data, found["id"]))}


def shown_geometry(data: Dataset, pair: Row) -> str:
    if pair["rgb_path"]:
        return geometry_of(pair)
    return geometry_of(pair | {"transform": staged(data, pair["id"]).framing.transform.parameters.round(6)})


@lru_cache(maxsize=8)
def staged(data: Dataset, pair_id: str) -> "Staged":
    from opvm.review.restoring import placement_of, stage

    found = stage(data, row_of(data, pair_id), _PLACEMENTS.get((data.path, pair_id)))
    _PLACEMENTS[data.path, pair_id] = placement_of(found.framing.transform)
    return found


def pinned_in(data: Dataset, pair_id: str) -> "Pinned":
    return _pins(data).get(pair_id)


@lru_cache(maxsize=1)
def _pins(data: Dataset) -> "dict[str, Pinned]":
    from opvm.upkeep.moving import pinned_images

    return pinned_images(cast("Writer", data))  # it only reads the tables


def picture(
    data: Dataset, pair_id: str, layer: Layer | Literal["preview"], geometry: str = ""
) -> tuple[bytes | memoryview, str]:
    """The content and its media type."""
    pair = row_of(data, pair_id)
    if geometry and layer in ("rgb", "ir", "edges") and geometry != shown_geometry(data, pair):
        raise OpvmError(f"{pair_id} was mended just now. Open it again.")
    column = f"{layer}_path" if pair["rgb_path"] or not layer.startswith("tile") else "preview_path"
    if stored := pair.get(column):
        path = stored_file(data.path, stored)
        with suppress(KeyError):  # a format that browsers lack is converted below
            media_type = _MEDIA_TYPES[path.suffix.lower()]
            return path.read_bytes(), media_type

    from opvm.imaging.encoding import jpeg, preview
    from opvm.review import pictures

    if column == "preview_path":  # frames that the build never decoded have none
        return preview(staged(data, pair_id).rgb, staged(data, pair_id).ir), "image/jpeg"
    if layer.startswith("tile"):
        return pictures.tile(data.path, pair, layer.removeprefix("tile-")), "image/jpeg"
    if layer == "edges":
        return pictures.edge_layer(_pixels(data, pair, "ir", grey=True)), "image/png"
    return jpeg(_pixels(data, pair, layer, grey=layer == "ir")), "image/jpeg"


def ties(data: Dataset, pair_id: str, matrix: Affine) -> Row:
    """The tie points under a correction, and what a mend of this pair may do."""
    from opvm.review.corrections import measure
    from opvm.upkeep.pictures import enlargement_of

    pair = row_of(data, pair_id)
    measured = measure(_pixels(data, pair, "rgb", grey=True), _pixels(data, pair, "ir", grey=True), matrix)
    enlargement = enlargement_of(pair) if pair["rgb_path"] else staged(data, pair_id).framing.enlargement
    return {"measured": measured and vars(measured), "enlargement": enlargement}


def _pixels(data: Dataset, pair: Row, camera: str, *, grey: bool) -> Pixels:
    import cv2

    from opvm.imaging.stills import read_visible

    if pair["rgb_path"]:
        return read_visible(stored_file(data.path, pair[f"{camera}_path"]), grey=grey)
    pixels: Pixels = getattr(staged(data, pair["id"]), camera)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if grey and pixels.ndim == 3 else pixels
