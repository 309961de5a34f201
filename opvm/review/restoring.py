"""Pairs that were dropped while building: showing them from their originals, and giving them images."""

from dataclasses import dataclass

import numpy as np

from opvm.arrays import Pixels
from opvm.building.rigs import transform_of
from opvm.dataset.geometry import framing_of, geometry_columns
from opvm.dataset.journal import Placement
from opvm.dataset.reading import Dataset
from opvm.dataset.settings import Settings
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.imaging.encoding import jpeg, lossless
from opvm.imaging.scene_mask import Masks
from opvm.imaging.stretch import levels_of
from opvm.imaging.thermal import Thermal
from opvm.registration.fitting import any_rig
from opvm.registration.framing import Framing, frame
from opvm.registration.measuring import follow
from opvm.registration.pictures import to_8_bit
from opvm.registration.transform import Transform, centre_of
from opvm.registration.verdicts import register_views
from opvm.registration.views import Views
from opvm.review.originals import originals
from opvm.review.rows import Row, row_of


@dataclass(frozen=True)
class Staged:
    """A dropped pair as it would be written."""

    framing: Framing
    rig: str | None
    rgb: Pixels
    ir: Pixels
    thermal: Thermal


def placement_of(transform: Transform) -> Placement:
    sizes = {"ir_size_wh": transform.ir_size_wh, "rgb_size_wh": transform.rgb_size_wh}
    return Placement(parameters=transform.parameters.tolist(), ir_stretch=transform.ir_stretch, **sizes)


def stage(data: Dataset, pair: Row, placement: Placement | None = None) -> Staged:
    """With no placement, the pair lies where its own pictures and its flight suggest."""
    with originals(data, pair) as frames:
        thermal = frames.thermal()
        views = frames.views(thermal)
        rig, start = _like_its_neighbour(data, pair, views)
        if placement is None:
            transform = _guess(views, start)
        elif (placement.ir_size_wh, placement.rgb_size_wh) == (views.ir_size_wh, views.rgb_size_wh):
            transform = Transform(
                np.array(placement.parameters),
                placement.ir_size_wh,
                placement.rgb_size_wh,
                ir_stretch=placement.ir_stretch,
            )
        else:
            raise OpvmError("Its pictures have other sizes than those of the pair that was mended. Mend it on its own.")
        framing = framing_for(data, views.bounded(transform), rig, frames.masks)
        ir = framing.thermal(to_8_bit(thermal.values))
        return Staged(framing, rig, framing.visible(*frames.visible(framing.step)), ir, thermal)


def framing_for(data: Dataset, transform: Transform, rig: str | None, masks: Masks | None = None) -> Framing:
    lens = data.manifest.rigs[rig].rgb_lens if rig else None
    framing = frame(transform, size_wh=(data.manifest.settings or Settings()).size, rgb_lens=lens, masks=masks)
    if framing is None:
        raise OpvmError("The two pictures share too little of their views this way. Start the mend again.")
    return framing


def store(writer: Writer, pair: Row, staged: Staged) -> Row:
    """Gives the columns to update."""
    name, quality, values = pair["id"], (writer.manifest.settings or Settings()).jpeg_quality, staged.thermal.values
    columns: Row = geometry_columns(staged.framing) | {
        "rig": staged.rig,
        "rgb_path": f"images/{name}.jpg",
        "ir_path": f"infrared/{name}.jpg",
        **dict(zip(("ir_file_width", "ir_file_height"), staged.thermal.file_size_wh, strict=True)),
    }
    writer.replace_image(columns["rgb_path"], jpeg(staged.rgb, quality))
    writer.replace_image(columns["ir_path"], jpeg(staged.ir, quality))
    if values.dtype != np.uint8:
        content, suffix = lossless(values)
        columns["radiometric_path"] = f"radiometric/{name}{suffix}"
        writer.replace_image(columns["radiometric_path"], content)
        columns["ir_low"], columns["ir_high"] = levels_of(values)
    return columns


def _like_its_neighbour(data: Dataset, pair: Row, views: Views) -> tuple[str | None, Transform | None]:
    """The rig and transform of the flight's nearest written pair with pictures of these sizes."""
    pairs, sizes = data.pairs, (*views.ir_size_wh, *views.rgb_size_wh)
    own = pairs.loc[(pairs["source"] == pair["source"]) & pairs["crop"].notna()]
    own = own[own[["ir_width", "ir_height", "rgb_width", "rgb_height"]].eq(list(sizes)).all(axis=1)]
    if len(own):
        distance = (own["sequence"] - (pair["sequence"] or 0)).abs().fillna(0).to_numpy(float)
        nearest = row_of(data, own["id"].iloc[int(distance.argmin())])
        if framing := framing_of(nearest, data.manifest):
            return nearest["rig"] if nearest["rig"] in data.manifest.rigs else None, framing.transform
    rig = data.manifest.rigs.get(pair["rig"])
    return (pair["rig"], transform_of(rig)) if rig and rig.transform else (None, None)


def _guess(views: Views, start: Transform | None) -> Transform:
    if start:
        found = follow(views, start, any_rig(start))
        return found.transform if found and found.is_firm else start
    result = register_views(views)
    if result.transform and result.verdict != "reject":
        return result.transform
    scale = float(np.divide(views.rgb_size_wh, views.ir_size_wh).min())
    return Transform.similarity(views.ir_size_wh, views.rgb_size_wh, centre_of(views.rgb_size_wh), scale, 0)
