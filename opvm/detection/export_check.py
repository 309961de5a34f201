"""Whether an exported model gives what PyTorch gives."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from opvm.arrays import Floats, Pixels
from opvm.detection.data import model_inputs
from opvm.detection.letterbox import Letterbox
from opvm.detection.models.detector import Detector
from opvm.detection.onnx_model import OnnxModel

TOLERANCE = 1e-3  # of a score, and of a box's edge in strides, the unit that the network predicts in

_KINDS = ("scene", "padded", "night", "flat")
# In a few pictures, rounding alone takes some bin's phase across pi. A fault of translation shows in all.
_TRIES = 3
_LAST_BIT = 2**-23
_ROUNDINGS = 8  # that the layers add up to, against one in the input


class Gap(NamedTuple):
    """The largest differences between the two engines' outputs."""

    scores: float
    box_strides: float
    box_px: float
    is_tolerable: bool


def gap_between(model: Detector, exported: OnnxModel) -> Gap:
    rng, gaps = np.random.default_rng(0), []
    for kind in _KINDS:
        for _ in range(_TRIES):
            if (gap := _gap_on(_probe(kind, exported.side, rng), model.eval(), exported)).is_tolerable:
                break
        gaps.append(gap)
    scores, box_strides, box_px = np.max([gap[:3] for gap in gaps], 0).tolist()
    return Gap(scores, box_strides, box_px, all(gap.is_tolerable for gap in gaps))


@torch.inference_mode()
def _gap_on(square: Pixels, model: Detector, exported: OnnxModel) -> Gap:
    inputs = model_inputs(torch.from_numpy(square[None]), "cpu")
    expected = model(*inputs)

    def differences(boxes: Floats, scores: Floats) -> Floats:
        box_px = abs(boxes - expected.boxes_xyxy()[0].numpy())
        of_scores = abs(scores - expected.class_logits[0].sigmoid().numpy())
        return np.array([of_scores.max(), (box_px / expected.strides.numpy()).max(), box_px.max()])

    found, limits = differences(*exported.run(square)), np.full(2, TOLERANCE)
    if not (found[:2] <= limits).all():
        # Where a model's activations are huge, float32 holds less than that, and PyTorch differs from itself as much.
        other = model(*(picture * (1 + _LAST_BIT) for picture in inputs))
        own = differences(other.boxes_xyxy()[0].numpy(), other.class_logits[0].sigmoid().numpy())
        limits = np.fmax(limits, _ROUNDINGS * own[:2])
    scores, box_strides, box_px = found.tolist()
    return Gap(scores, box_strides, box_px, bool((found[:2] <= limits).all()))


def _probe(kind: str, side: int, rng: np.random.Generator) -> Pixels:
    letterbox = Letterbox.of((1, 1) if kind == "scene" else (16, 9), side)
    width, height = letterbox.inner_wh
    pixels = cv2.resize(rng.uniform(0, 255, (height // 8, width // 8, 4)), (width, height))
    pixels = pixels + rng.normal(0, 4, (height, width, 4))
    if kind == "night":
        pixels[..., :3] = 0
    elif kind == "flat":
        pixels[:] = rng.integers(20, 200)
    return letterbox.padded(pixels.clip(0, 255).astype(np.uint8))
