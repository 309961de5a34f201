"""Correct a stored pair by moving one of its images."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from opvm.dataset.geometry import framing_of, geometry_columns
from opvm.dataset.settings import Settings
from opvm.dataset.writing import Writer
from opvm.imaging.encoding import like
from opvm.imaging.stills import read_visible
from opvm.registration.calibrated import nearest_transform
from opvm.registration.framing import Framing, frame, resampled
from opvm.registration.transform import HALF_PIXEL, Transform, lattice, to_complex, to_xy

Pinned = Literal["rgb", "ir", "both"] | None
WORTH_MOVING_PX = 0.5  # thermal pixels; less than this is not worth resampling an image for


def pinned_images(writer: Writer) -> dict[str, Pinned]:
    """For each pair that people have worked on, the image that their boxes lie on, which must never move."""
    pairs, handouts = writer.pairs, writer.table("handouts")
    labelled = pairs[pairs["label_origin"].notna()]
    pinned: dict[str, Pinned] = {}
    for pair_id, image in [
        *zip(labelled["id"], labelled["labelled_on"].fillna("rgb"), strict=True),
        *zip(handouts["id"], handouts["labelled_on"].fillna(handouts["view"]), strict=True),
    ]:
        side: Pinned = "rgb" if image in ("rgb", "visible") else "ir" if image in ("ir", "thermal") else "both"
        pinned[pair_id] = side if pinned.get(pair_id, side) == side else "both"
    return pinned


def move_image(writer: Writer, pair: Mapping[Any, Any], correction: Transform, pinned: Pinned) -> dict[str, Any] | None:
    """Apply a transform from the stored thermal image to the stored visible one, with the writer's next commit.

    A pinned image stays as it is, and the other may get an empty border. With none pinned, both are cropped anew.
    Gives the columns to update, or None if nothing can move. Threads may call this.
    """
    settings, size = writer.manifest.settings or Settings(), correction.rgb_size_wh
    if pinned == "ir" and correction.ir_stretch != 1:  # `rgb_correction` holds the twelve parameters alone
        points = lattice(size, 24)
        correction = nearest_transform(size, size, points, correction.forward(points))
    inner = Framing(correction, 0j, 1.0, size) if pinned else frame(correction, size_wh=settings.size and size)
    if pinned == "both" or inner is None:
        return None
    rgb, ir = read_visible(writer.path / pair["rgb_path"]), read_visible(writer.path / pair["ir_path"], grey=True)
    if pinned == "ir":
        moved = {"rgb_path": resampled(rgb, correction.forward, size, 1, may_overhang=True)}
    elif pinned == "rgb":
        moved = {"ir_path": resampled(ir, correction.backward, size, 1, may_overhang=True)}
    else:
        moved = {"rgb_path": inner.visible(rgb), "ir_path": inner.thermal(ir)}
    for column, image in moved.items():
        writer.replace_image(pair[column], like(pair[column], image, settings.jpeg_quality))
    if pinned == "ir":
        if isinstance(before := pair["rgb_correction"], np.ndarray | list):
            points = lattice(size, 24)
            images = correction.with_parameters(np.array(before)).forward(correction.forward(points))
            correction = nearest_transform(size, size, points, images)
        return {"rgb_correction": correction.parameters.tolist()}
    return geometry_columns(_composed(_framing(writer, pair), inner))


def _framing(writer: Writer, pair: Mapping[Any, Any]) -> Framing:
    """An imported pair has none stored: its originals fill its frame."""
    if stored := framing_of(pair, writer.manifest):
        return stored
    size = int(pair["width"]), int(pair["height"])
    sensor = size if pd.isna(pair["ir_width"]) else (int(pair["ir_width"]), int(pair["ir_height"]))
    whole = Transform.similarity(sensor, size, complex(*size) / 2 - HALF_PIXEL, size[0] / sensor[0], 0)
    return Framing(whole, 0j, 1.0, size)


def _composed(outer: Framing, inner: Framing) -> Framing:
    """From the originals to the corrected pair, in one step."""
    old = outer.transform
    points = lattice(old.ir_size_wh, 24)
    images = outer.output_to_rgb(inner.transform.ir_to_rgb(outer.ir_to_output(to_xy(points))))
    transform = nearest_transform(old.ir_size_wh, old.rgb_size_wh, points, to_complex(images), old.ir_stretch)
    corner, step = outer.corner + inner.corner * outer.step, outer.step * inner.step
    return replace(outer, transform=transform, corner=corner, step=step, size_wh=inner.size_wh)
