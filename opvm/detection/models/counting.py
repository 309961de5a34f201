"""Each model's parameters and operations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from opvm.detection.models.catalogue import CATALOGUE, find_entry
from opvm.detection.models.detector import Detector
from opvm.detection.models.mamba import StateSpace

_SIDE = 640


@dataclass(frozen=True)
class ModelSize:
    name: str
    about: str
    classes: int
    parameters: int
    gflops: float  # twice the multiply-adds of convolutions and linear layers at 640 px
    published_millions: float | None
    published_gflops: float | None


def list_models(names: Sequence[str] = ()) -> list[ModelSize]:
    """The named models, or all, with as many classes as their paper's figures are for."""
    return [_size(name) for name in names or CATALOGUE]


def _size(name: str) -> ModelSize:
    entry, multiply_adds = find_entry(name), []

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            multiply_adds.append(output.numel() * layer.weight.shape[1:].numel())
        elif isinstance(layer, StateSpace):
            multiply_adds.append(output.shape[1] * (layer.select.numel() + layer.step_weight.numel()))

    with torch.device("meta"), torch.no_grad():  # shapes only: no memory, no arithmetic
        model = Detector(entry.design, entry.classes).eval()
        for layer in model.modules():
            layer.register_forward_hook(count)
        model(torch.empty(1, 3, _SIDE, _SIDE), torch.empty(1, 1, _SIDE, _SIDE))
    parameters, gflops = sum(tensor.numel() for tensor in model.parameters()), 2 * sum(multiply_adds) / 1e9
    return ModelSize(
        name, entry.about, entry.classes, parameters, gflops, entry.published_millions, entry.published_gflops
    )
