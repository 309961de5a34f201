"""Detectors for paired pictures. This is the only package that imports torch, and it needs the extra `train`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opvm.errors import OpvmError

if TYPE_CHECKING:
    from opvm.detection.comparing import compare as compare
    from opvm.detection.comparing import train_and_compare as train_and_compare
    from opvm.detection.data import PairedDataset as PairedDataset
    from opvm.detection.evaluating import evaluate as evaluate
    from opvm.detection.loss import detection_loss as detection_loss
    from opvm.detection.models.counting import list_models as list_models
    from opvm.detection.models.detector import build_model as build_model
    from opvm.detection.predicting import predict as predict
    from opvm.detection.training import train as train

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks the internet for a newer release

_MODULES = {
    "PairedDataset": "data",
    "build_model": "models.detector",
    "compare": "comparing",
    "detection_loss": "loss",
    "evaluate": "evaluating",
    "list_models": "models.counting",
    "predict": "predicting",
    "train": "training",
    "train_and_compare": "comparing",
}
_EXTRA = {"torch", "albumentations", "hotcoco", "matplotlib", "numba", "safetensors"}
__all__ = sorted(_MODULES)


class MissingExtraError(OpvmError, ImportError):
    """A library of the extra `train` is not installed."""


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import_module("torch")  # first, so that the usual fault shows at once
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _EXTRA:
            raise
        remedy = 'In opvm\'s folder, run: pip install ".[train]"'
        raise MissingExtraError(f"The detectors need {missing}, which is not installed. {remedy}") from error
