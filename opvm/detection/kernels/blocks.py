"""A model's convolution blocks, sent through the kernels where these suit them."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from opvm.detection.kernels import direct, normalising, winograd
from opvm.detection.kernels.lanes import LANES
from opvm.detection.kernels.launching import cells
from opvm.detection.models.yolo import ConvBlock

IS_SUITED = (
    sys.platform == "linux"
    and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
_LEAST_TILES_A_THREAD = 8  # with fewer, reading Winograd's larger filters takes longer than they save
_LEAST_CELLS = 256  # and with fewer of these, calling a kernel does


def accelerate(model: nn.Module) -> None:
    """For a model that runs in float32, and either learns or is `folded`. It can then no longer be exported.

    Nothing changes on other devices, or on other kinds of processor.
    """
    for block in model.modules():
        if IS_SUITED and isinstance(block, ConvBlock):
            weight = block.conv.weight
            if weight.is_cpu and weight.dtype == torch.float32 and len(weight) % LANES == 0:
                block.shortcut = _learning if isinstance(block.bn, nn.BatchNorm2d) else _Folded(block.conv)


def _learning(block: ConvBlock, x: Tensor, coarse: Tensor | None) -> Tensor | None:
    conv, norm = block.conv, block.bn
    if not (block.training and _is_worth_it(conv, x, coarse)):
        return None
    y = _convolved(_by_onednn if conv.in_channels % LANES else _Convolution.apply, x, coarse, conv)
    z: Tensor = _NormalisedSilu.apply(y, norm.weight, norm.bias, norm)  # type: ignore[no-untyped-call]
    return z


class _Folded:
    def __init__(self, conv: nn.Conv2d) -> None:
        self._conv, self._ones = conv, torch.ones(conv.out_channels)

    @cached_property
    def _filters(self) -> Tensor:
        return winograd.transformed(self._conv.weight)

    def __call__(self, _: ConvBlock, x: Tensor, coarse: Tensor | None) -> Tensor | None:
        conv = self._conv
        if conv.bias is None or not _is_worth_it(conv, x, coarse):
            return None
        if _suits_winograd(conv, x):
            y = winograd.convolve(cells(x), self._filters)
        else:
            y = cells(_convolved(_by_onednn, x, coarse, conv)).contiguous()
        rows = y.view(-1, conv.out_channels)
        normalising.activate(rows, self._ones, conv.bias, rows)
        return _map(y)


def _convolved(convolve: Callable[..., Tensor], x: Tensor, coarse: Tensor | None, conv: nn.Conv2d) -> Tensor:
    """1x1 filters give the same before a map is enlarged as after, for a quarter of the work."""
    if coarse is None:
        return convolve(x, conv.weight, conv)
    small = convolve(coarse, conv.weight[:, : coarse.shape[1]], conv)
    return convolve(x, conv.weight[:, coarse.shape[1] :], conv) + functional.interpolate(small, scale_factor=2)


def _is_worth_it(conv: nn.Conv2d, x: Tensor, coarse: Tensor | None) -> bool:
    """The kernels check no index, so a shape that is not the block's is left to torch, which refuses it."""
    joined = 0 if coarse is None else coarse.shape[1]
    fits = x.ndim == 4 and joined + x.shape[1] == conv.in_channels
    fits &= not joined or (joined % LANES == 0 and conv.kernel_size == (1, 1))
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return fits and is_plain and x.numel() >= _LEAST_CELLS * x.shape[1] * conv.stride[0] ** 2


def _suits_winograd(conv: nn.Conv2d, x: Tensor) -> bool:
    fits = conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.in_channels % LANES == 0
    is_filled = min(x.shape[2:]) > 2
    return fits and is_filled and winograd.count_tiles(cells(x)) >= _LEAST_TILES_A_THREAD * torch.get_num_threads()


def _by_onednn(x: Tensor, weight: Tensor, conv: Any) -> Tensor:
    """Left to itself, torch takes a slower way for 1x1 filters on one thread."""
    return torch.mkldnn_convolution(x, weight, None, conv.padding, conv.stride, conv.dilation, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, conv: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.conv, ctx.is_tiled = conv, _suits_winograd(conv, x)
        if ctx.is_tiled:
            return _map(winograd.convolve(cells(x), winograd.transformed(weight)))
        return _by_onednn(x, weight, conv)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), conv = ctx.saved_tensors, ctx.conv
        if ctx.is_tiled:
            dx = winograd.convolve(cells(dy), winograd.transformed(weight.flip(2, 3).transpose(0, 1)))
            return _map(dx), winograd.weight_gradient(cells(x), cells(dy)), None
        if conv.kernel_size == conv.stride == (1, 1):
            dx = _by_onednn(dy, weight.transpose(0, 1), conv)
        else:
            settings = conv.stride, conv.padding, conv.dilation, False, conv.output_padding, 1
            dx, _, _ = torch.ops.aten.convolution_backward(dy, x, weight, None, *settings, (True, False, False))
        return dx, direct.weight_gradient(cells(x), cells(dy), conv.kernel_size[0]), None


class _NormalisedSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, norm: Any) -> Tensor:
        y, z = cells(x).flatten(0, 2), torch.empty_like(x, memory_format=torch.channels_last)
        mean, variance = normalising.mean_and_variance(y)
        sharpness = (variance + norm.eps).rsqrt()
        scale = gain * sharpness
        normalising.activate(y, scale, bias - mean * scale, cells(z).view(y.shape))
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (len(y) / (len(y) - 1)), norm.momentum)
        norm.num_batches_tracked += 1
        ctx.save_for_backward(y, mean, sharpness, gain, bias)
        return z

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        slopes = cells(dz)
        dy, dgain, dbias = normalising.gradients(slopes.flatten(0, 2), *ctx.saved_tensors)
        return _map(dy.view(slopes.shape)), dgain, dbias, None


def _map(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)
