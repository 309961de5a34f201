"""Detectors for paired pictures. This is the only package that imports torch.

It needs the extra `train`, but to predict with an exported model the extra `predict` is enough.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opvm.detection.extras import MissingExtraError as MissingExtraError
from opvm.detection.extras import needing

if TYPE_CHECKING:
    from opvm.detection.comparing import compare as compare
    from opvm.detection.comparing import train_and_compare as train_and_compare
    from opvm.detection.data import PairedDataset as PairedDataset
    from opvm.detection.evaluating import evaluate as evaluate
    from opvm.detection.exporting import export_model as export_model
    from opvm.detection.loss import detection_loss as detection_loss
    from opvm.detection.models.counting import list_models as list_models
    from opvm.detection.models.detector import build_model as build_model
    from opvm.detection.predicting import predict as predict
    from opvm.detection.suggesting import suggest_labels as suggest_labels
    from opvm.detection.training import train as train

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports its use to its makers

_MODULES = {
    "PairedDataset": "data",
    "build_model": "models.detector",
    "compare": "comparing",
    "detection_loss": "loss",
    "evaluate": "evaluating",
    "export_model": "exporting",
    "list_models": "models.counting",
    "predict": "predicting",
    "suggest_labels": "suggesting",
    "train": "training",
    "train_and_compare": "comparing",
}
_WITHOUT_TORCH = {"predict", "suggest_labels"}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing("train"):
        if name not in _WITHOUT_TORCH:
            import_module("torch")  # first, so that the usual fault shows at once
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
