"""A pair's transform and crop, to and from the columns that hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from opvm.dataset.manifest import Manifest
from opvm.registration.framing import Framing
from opvm.registration.transform import Transform


def geometry_columns(framing: Framing) -> dict[str, Any]:
    transform = framing.transform
    return {
        "transform": transform.parameters.tolist(),
        "ir_stretch": transform.ir_stretch,
        "crop": [framing.corner.real, framing.corner.imag, framing.step],
        **dict(zip(("width", "height"), framing.size_wh, strict=True)),
        **dict(zip(("rgb_width", "rgb_height"), transform.rgb_size_wh, strict=True)),
        **dict(zip(("ir_width", "ir_height"), transform.ir_size_wh, strict=True)),
    }


def framing_of(pair: Mapping[Any, Any], manifest: Manifest) -> Framing | None:
    if not isinstance(pair["crop"], np.ndarray):
        return None
    sizes = [(int(pair[f"{prefix}width"]), int(pair[f"{prefix}height"])) for prefix in ("ir_", "rgb_", "")]
    left, top, step = pair["crop"].tolist()
    rig = manifest.rigs.get(pair["rig"])
    lens = rig.rgb_lens if rig else None
    ir_stretch = 1.0 if pd.isna(pair.get("ir_stretch")) else float(pair["ir_stretch"])
    transform = Transform(np.array(pair["transform"]), sizes[0], sizes[1], ir_stretch=ir_stretch)
    return Framing(transform, complex(left, top), step, sizes[2], lens)
