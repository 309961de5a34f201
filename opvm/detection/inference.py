"""A trained model, from pictures to detections."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from opvm.arrays import Floats, Pixels
from opvm.detection.data import model_inputs
from opvm.detection.kernels.blocks import accelerate
from opvm.detection.letterbox import Letterbox
from opvm.detection.models.detector import Detector
from opvm.detection.models.folding import folded
from opvm.detection.suppression import SCORING_CONFIDENCE, Detections, suppress

Key = TypeVar("Key")
_PIXELS_A_BATCH = 4 * 640**2


class Sighting(NamedTuple):
    detections: Detections
    activation: Floats  # the mean of |N3| over its channels, for the whole padded square


def detect(
    model: Detector, pictures: Iterable[tuple[Key, Pixels]], side: int, confidence: float = SCORING_CONFIDENCE
) -> Iterator[tuple[Key, Sighting]]:
    """Each picture has four channels and is already resized to fit in `side`."""
    model = folded(model)
    accelerate(model)
    device, waiting = next(model.parameters()).device, iter(pictures)
    while batch := list(islice(waiting, min(max(_PIXELS_A_BATCH // side**2, 1), 16))):
        letterboxes = [Letterbox(side, (pixels.shape[1], pixels.shape[0])) for _, pixels in batch]
        squares = np.stack([box.padded(pixels) for box, (_, pixels) in zip(letterboxes, batch, strict=True)])
        with torch.inference_mode():
            output = model(*model_inputs(torch.from_numpy(squares), device))
            results = output.boxes_xyxy(), output.class_logits.sigmoid(), output.finest_map.abs().mean(1)
        arrays = (result.cpu().numpy() for result in results)
        for (key, _), letterbox, xyxy, scores, activation in zip(batch, letterboxes, *arrays, strict=True):
            yield key, Sighting(suppress(letterbox.to_picture(xyxy), scores, confidence), activation)
