"""Mamba's selective scan: h = exp(step * rate) * h + step * u * write, and y = sum(h * read)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from opvm.detection.models import scan_cpu


def selective_scan(u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """In float32, by the fastest way that the device has.

    `u`, `step` and the result are (batch, length, ways, channels). `rate` is (ways, states, channels) and negative.
    `write` and `read` are (batch, length, ways, states). The papers call the last four delta, A, B and C.
    """
    inputs = [tensor.float().contiguous() for tensor in (u, step, rate, write, read)]
    with torch.autocast(u.device.type, enabled=False):
        scan: Callable[..., Tensor] = _fused if u.is_cpu else looped_scan
        return scan(*inputs)


def looped_scan(u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """The reference, for any device and precision. Indexing by time would make the backward pass quadratic."""
    state, outputs = u.new_zeros(()), []
    sequences = step[..., None, :], (step * u)[..., None, :], write[..., None], read[..., None]
    for step_t, input_t, write_t, read_t in zip(*(sequence.unbind(1) for sequence in sequences), strict=True):
        state = torch.exp(step_t * rate) * state + input_t * write_t
        outputs.append((state * read_t).sum(-2))
    return torch.stack(outputs, 1)


@torch.library.custom_op("opvm::selective_scan", mutates_args=())
def _fused(u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """An operator, so that torch.compile and torch.export see one node."""
    y = u.new_zeros(u.shape)
    _on_all_threads(scan_cpu.forward, u, step, rate, write, read, y)
    return y


@torch.library.custom_op("opvm::selective_scan_backward", mutates_args=())
def _fused_backward(
    u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor, dy: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    du, dstep, dwrite, dread = (tensor.new_empty(tensor.shape) for tensor in (u, step, write, read))
    drate = rate.new_zeros(len(u), *rate.shape)  # one for each item, so no sum depends on the threads
    _on_all_threads(scan_cpu.backward, u, step, rate, write, read, dy.contiguous(), du, dstep, drate, dwrite, dread)
    return du, dstep, drate.sum(0), dwrite, dread


def _keep_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


_fused.register_fake(lambda u, *_: u.new_empty(u.shape))
_fused_backward.register_fake(lambda *given: tuple(tensor.new_empty(tensor.shape) for tensor in given[:-1]))
_fused.register_autograd(lambda ctx, dy: _fused_backward(*ctx.saved_tensors, dy), setup_context=_keep_inputs)


def _on_all_threads(kernel: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.detach().numpy() for tensor in tensors]
    sequences = tensors[0].shape[0] * tensors[0].shape[2]
    threads = min(torch.get_num_threads(), sequences)
    if threads <= 1:
        kernel(0, 1, *arrays)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda first: kernel(first, threads, *arrays), range(threads)))
