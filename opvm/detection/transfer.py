"""Starting from weights that were trained before: an earlier run's, or a YOLOv8 state dict."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from opvm.detection.models.detector import Detector
from opvm.errors import BadFileError

# YOLOv8 numbers its layers from 0 to 22. Those left out have no weights.
_LAYERS = {
    **{number: f"backbones.rgb.0.{number}" for number in range(5)},
    **{5 + place: f"backbones.rgb.1.{place}" for place in range(2)},
    **{7 + place: f"backbones.rgb.2.{place}" for place in range(3)},
    **{12: "neck.top", 15: "neck.n3", 16: "neck.down3", 18: "neck.n4", 19: "neck.down4", 21: "neck.n5", 22: "head"},
}
_PARTS = [
    (r"^head\.cv2\.", "head.sides."),
    (r"^head\.cv3\.", "head.classes."),
    (r"\.m\.(\d+)\.cv1\.", r".chain.\1.0."),
    (r"\.m\.(\d+)\.cv2\.", r".chain.\1.1."),
    (r"\.cv1\.", ".enter."),
    (r"\.cv2\.", ".leave."),
]
_CLASS_ROWS = re.compile(r"head\.classes\.\d\.2\.")


def from_yolov8(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Under the names that `single-rgb` gives them."""
    renamed = {}
    for name, tensor in state.items():
        if (found := re.fullmatch(r"(?:model\.)*(\d{1,2})(\..+)", name)) and int(found[1]) in _LAYERS:
            name = _LAYERS[int(found[1])] + found[2]
            for theirs, ours in _PARTS:
                name = re.sub(theirs, ours, name)
        renamed[name] = tensor
    return renamed


def transfer(
    model: Detector,
    classes: Sequence[str],
    state: Mapping[str, Tensor],
    state_classes: Sequence[str] | None,
    path: Path,
) -> int:
    """Copies the tensors that fit, and returns their number. A single backbone starts both.

    The rows that score a class are matched by its name. Where the file names none, they are taken if they fit.
    """
    copied = 0
    for name, own in model.state_dict().items():
        names = name, name.replace("backbones.ir.", "backbones.rgb."), name.replace("backbones.rgb.", "backbones.ir.")
        given = next((state[one] for one in names if one in state), None)
        if given is not None and state_classes and _CLASS_ROWS.match(name) and given.shape[1:] == own.shape[1:]:
            for row, label in zip(given, state_classes, strict=False):
                if label in classes:
                    own[classes.index(label)] = row
            copied += 1
        elif given is not None and given.shape == own.shape:
            own.copy_(given)
            copied += 1
        elif name.startswith("backbones.") and own.is_floating_point():
            cause = f"it has no YOLOv8 backbone of scale {model.design.scale}"
            raise BadFileError(path, cause, "Give weights and a --model of the same scale")
    return copied
