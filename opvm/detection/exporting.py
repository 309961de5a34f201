"""`opvm export-model`: a run as one ONNX file, which is checked against PyTorch before it is written."""

from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from torch import Tensor, nn

from opvm.dataset.disk import write_whole
from opvm.detection.checkpoints import load_model
from opvm.detection.devices import explaining_memory
from opvm.detection.engines import ONNX_SUFFIX, is_exported
from opvm.detection.export_check import gap_between
from opvm.detection.models.detector import Detector
from opvm.detection.models.folding import folded
from opvm.detection.onnx_graph import OPSET, to_onnx
from opvm.detection.onnx_model import INPUTS, MAX_BYTES, OUTPUTS, OnnxModel, metadata
from opvm.detection.recipe import training_recipe
from opvm.detection.runs import PathLike, Run
from opvm.errors import OpvmError
from opvm.progress import Progress, silent


@dataclass(frozen=True)
class Exported:
    output: Path
    model: str
    classes: list[str]
    imgsz: int
    opset: int
    size_bytes: int
    score_difference: float  # the largest from PyTorch's, on the pictures of the check
    box_difference_px: float


def export_model(
    run: PathLike, output: PathLike | None = None, *, imgsz: int | None = None, progress: Progress = silent
) -> Exported:
    """`run` is a run's folder or one of its weights files. By default the file goes beside that, as `best.onnx`."""
    if is_exported(Path(run)):
        raise OpvmError(f"{run} is exported already. Give the run that it came from.")
    trained = Run.open(run)
    side = training_recipe(None, {"imgsz": imgsz}, trained.settings.recipe).imgsz
    path = Path(output) if output else trained.weights.with_suffix(ONNX_SUFFIX)
    _require_replaceable(path)
    model, card = load_model(trained.weights, torch.device("cpu"))
    with explaining_memory():
        progress("Translating", 0, 1)
        content = encoded(model, card.model, card.classes, side)
        progress("Checking against PyTorch", 0, 1)
        gap = gap_between(model, OnnxModel(content, path, "cpu"))
    if not gap.is_tolerable:
        raise OpvmError(
            f"As ONNX, {trained.weights} is off by {gap.scores:.2g} in its scores and {gap.box_px:.2g} px in its "
            "boxes, so nothing was written. See in results.csv whether training diverged, or predict with the run."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content, durable=True)
    return Exported(path, card.model, card.classes, side, OPSET, len(content), gap.scores, gap.box_px)


def encoded(model: Detector, name: str, classes: list[str], side: int) -> bytes:
    """The file's content."""
    if sum(weight.nbytes for weight in model.parameters()) > MAX_BYTES:
        raise OpvmError(f"The weights of {name} are over the 2 GiB that an ONNX file holds. Use a smaller scale.")
    inputs = {name: torch.zeros(1, channels, side, side) for name, channels in zip(INPUTS, (3, 1), strict=True)}
    graph = to_onnx(_Decoding(folded(model)), inputs, OUTPUTS)
    onnx.helper.set_model_props(graph, metadata(name, classes, side))
    content: bytes = graph.SerializeToString()
    return content


class _Decoding(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(rgb, ir)
        return output.boxes_xyxy(), output.class_logits.sigmoid()


def _require_replaceable(path: Path) -> None:
    if not is_exported(path):
        raise OpvmError(f"{path} cannot name an ONNX file. Give -o a file name that ends in {ONNX_SUFFIX}.")
    try:
        size = path.stat().st_size if path.exists() else 0
        earlier = onnx.load_model_from_string(path.read_bytes()) if 0 < size <= MAX_BYTES else onnx.ModelProto()
        is_ours = not size or any(entry.key == "opvm" for entry in earlier.metadata_props)
    except DecodeError:
        is_ours = False
    if not is_ours:
        raise OpvmError(f"{path} exists, and `opvm export-model` did not write it. Name another file with -o.")
