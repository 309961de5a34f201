"""The selective scan as two fused kernels. scan.py gives the shapes.

A call takes every `stride`-th sequence from `first`. Inner loops run over channels, so that they vectorise.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from opvm.arrays import Floats

_kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    fastmath=True, nogil=True, cache=True, error_model="numpy"
)
_F = np.float32
_LOG2_E = _F(np.log2(np.e))
_LOWEST_POWER = _F(-40)  # as good as zero, and products of it stay clear of slow subnormal numbers
_C1, _C2, _C3, _C4, _C5, _C6 = np.cumprod(np.log(2) / np.arange(1, 7)).astype(_F)


@_kernel
def _exp(x: np.float32) -> Any:
    """For x <= 0, to float32's precision. The C library's is a call, which stops a loop from vectorising."""
    power = max(x * _LOG2_E, _LOWEST_POWER)
    whole = np.floor(power + _F(0.5))
    part = power - whole
    series = _F(1) + part * (_C1 + part * (_C2 + part * (_C3 + part * (_C4 + part * (_C5 + part * _C6)))))
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@_kernel
def forward(
    first: int, stride: int, u: Floats, step: Floats, rate: Floats, write: Floats, read: Floats, y: Floats
) -> None:
    batch, length, ways, channels = u.shape
    states = rate.shape[1]
    for sequence in range(first, batch * ways, stride):
        b, k = divmod(sequence, ways)
        h = np.zeros((states, channels), _F)
        for t in range(length):
            for n in range(states):
                write_n, read_n = write[b, t, k, n], read[b, t, k, n]
                for d in range(channels):
                    dt = step[b, t, k, d]
                    state = _exp(dt * rate[k, n, d]) * h[n, d] + dt * u[b, t, k, d] * write_n
                    h[n, d] = state
                    y[b, t, k, d] += state * read_n


@_kernel
def backward(
    first: int,
    stride: int,
    u: Floats,
    step: Floats,
    rate: Floats,
    write: Floats,
    read: Floats,
    dy: Floats,
    du: Floats,
    dstep: Floats,
    drate: Floats,
    dwrite: Floats,
    dread: Floats,
) -> None:
    """The states are computed again, one sequence at a time, in place of being kept from the forward pass."""
    batch, length, ways, channels = u.shape
    states = rate.shape[1]
    h, decay = np.zeros((length + 1, states, channels), _F), np.empty((length, states, channels), _F)
    dinput, ddecay = np.empty(channels, _F), np.empty(channels, _F)
    for sequence in range(first, batch * ways, stride):
        b, k = divmod(sequence, ways)
        for t in range(length):
            for n in range(states):
                write_n, read_sum = write[b, t, k, n], _F(0)
                before, after = h[t, n], h[t + 1, n]
                for d in range(channels):
                    dt = step[b, t, k, d]
                    kept = _exp(dt * rate[k, n, d])
                    state = kept * before[d] + dt * u[b, t, k, d] * write_n
                    decay[t, n, d], after[d] = kept, state
                    read_sum += state * dy[b, t, k, d]
                dread[b, t, k, n] = read_sum
        carried = np.zeros((states, channels), _F)
        for t in range(length - 1, -1, -1):
            dinput[:], ddecay[:] = 0, 0
            for n in range(states):
                write_n, read_n, write_sum = write[b, t, k, n], read[b, t, k, n], _F(0)
                for d in range(channels):
                    dh = carried[n, d] + dy[b, t, k, d] * read_n
                    write_sum += dh * step[b, t, k, d] * u[b, t, k, d]
                    dinput[d] += dh * write_n
                    carried[n, d] = dh * decay[t, n, d]
                dwrite[b, t, k, n] = write_sum
                for d in range(channels):
                    dexponent = carried[n, d] * h[t, n, d]
                    ddecay[d] += dexponent * rate[k, n, d]
                    drate[b, k, n, d] += dexponent * step[b, t, k, d]
            for d in range(channels):
                du[b, t, k, d] = dinput[d] * step[b, t, k, d]
                dstep[b, t, k, d] = dinput[d] * u[b, t, k, d] + ddecay[d]
