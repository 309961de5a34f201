"""The selective scan's CPU kernels. scan.py gives the shapes, and docs/scan.md the method.

A kernel takes one sequence, a tile of its channels at a time. A tile's states, each a vector of channels, stay in the
first-level cache while the sequence streams past.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from opvm.arrays import Floats
from opvm.detection.models.scan import Gradients
from opvm.detection.models.scan_lanes import LANES, exp2, load, spread, store, total

_TILE = 64
_LN_2 = math.log(2)


def forward(u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    channels = u.shape[-1]
    u, step = _padded(u), _padded(step)
    y = _empty_like(u)
    _on_all_threads(_outputs, u, step, _in_vectors(rate / _LN_2), write, read, y)
    return y[..., :channels].contiguous()


def backward(u: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor, dy: Tensor) -> Gradients:
    channels = u.shape[-1]
    u, step, dy, halvings = _padded(u), _padded(step), _padded(dy), _in_vectors(rate / _LN_2)
    du, dstep = _empty_like(u), _empty_like(u)
    dwrite, dread = u.new_zeros(write.shape), u.new_zeros(read.shape)
    drate = u.new_zeros(len(u), *halvings.shape)  # one for each item, so no sum depends on the threads
    _on_all_threads(_sweep_forwards, u, step, halvings, write, read, dy, dstep, drate, dread)
    _on_all_threads(_sweep_backwards, u, step, halvings, write, read, dy, du, dstep, dwrite)
    du, dstep, drate = (x[..., :channels].contiguous() for x in (du, dstep, drate.sum(0).transpose(1, 2).flatten(2)))
    return du, dstep, drate, dwrite, dread


def _empty_like(x: Tensor) -> Tensor:
    """Numpy asks for huge pages. Faulting torch's small ones in adds a third to a kernel's time."""
    return torch.from_numpy(np.empty(x.shape, np.float32))


def _padded(x: Tensor) -> Tensor:
    """To whole vectors of channels. Every model's widths are so already."""
    missing = -x.shape[-1] % LANES
    return functional.pad(x, (0, missing)) if missing else x


def _in_vectors(rate: Tensor) -> Tensor:
    """As (ways, vectors, states, lanes), the order that the kernels go through it in."""
    return torch.unflatten(_padded(rate), 2, (-1, LANES)).transpose(1, 2).contiguous()


def _on_all_threads(kernel: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
    batch, _, ways, _ = tensors[0].shape
    threads = min(torch.get_num_threads(), batch * ways)

    def share(first: int) -> None:
        for sequence in range(first, batch * ways, threads):
            kernel(*divmod(sequence, ways), *arrays)

    if threads == 1:
        share(0)
    elif threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(share, range(threads)))


def _kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        return numba.njit(function, nogil=True)


@_kernel
def _zeros(vectors: int) -> Floats:
    """Aligned, since a vector that lies across two cache lines takes twice as long to store."""
    spare = np.zeros((vectors + 1) * LANES, np.float32)
    return spare[-np.intp(spare.ctypes.data // 4) % LANES :]


@numba.njit(inline="always")
def _fill_decays(decays: Floats, dt: Any, rates: Floats, start: int, states: int) -> None:
    """In a loop of their own, since the processor overlaps short chains of operations better than long ones."""
    for n in range(states):
        store(decays, n * LANES, exp2(dt * load(rates, start + n * LANES)))


@_kernel
def _outputs(b: int, k: int, u: Floats, step: Floats, halvings: Floats, write: Floats, read: Floats, y: Floats) -> None:
    _, length, ways, channels = u.shape
    states = write.shape[3]
    decays = _zeros(states)
    for first in range(0, channels, _TILE):
        h, rates = _zeros(_TILE // LANES * states), halvings[k, first // LANES :]
        for t in range(length):
            row, i = (b * length + t) * ways + k, 0
            for at in range(row * channels + first, row * channels + min(first + _TILE, channels), LANES):
                dt, output = load(step, at), spread(0)
                x = dt * load(u, at)
                _fill_decays(decays, dt, rates, i, states)
                for n in range(states):
                    state = load(decays, n * LANES) * load(h, i) + x * spread(write[b, t, k, n])
                    store(h, i, state)
                    output += state * spread(read[b, t, k, n])
                    i += LANES
                store(y, at, output)


@_kernel
def _sweep_forwards(
    b: int,
    k: int,
    u: Floats,
    step: Floats,
    halvings: Floats,
    write: Floats,
    read: Floats,
    dy: Floats,
    arriving: Floats,
    drate: Floats,
    dread: Floats,
) -> None:
    """The gradients that need the states. `slopes` are their derivatives by the rate."""
    _, length, ways, channels = u.shape
    states = write.shape[3]
    decays, sums = _zeros(states), _zeros(states)
    for first in range(0, channels, _TILE):
        h, slopes = _zeros(_TILE // LANES * states), _zeros(_TILE // LANES * states)
        rates, drates = halvings[k, first // LANES :], drate[b, k, first // LANES :]
        for t in range(length):
            row, i = (b * length + t) * ways + k, 0
            for at in range(row * channels + first, row * channels + min(first + _TILE, channels), LANES):
                dt, outer, arrived = load(step, at), load(dy, at), spread(0)
                x = dt * load(u, at)
                _fill_decays(decays, dt, rates, i, states)
                for n in range(states):
                    decay, before = load(decays, n * LANES), load(h, i)
                    kept, slope = decay * before, decay * (load(slopes, i) + dt * before)
                    state, direct = kept + x * spread(write[b, t, k, n]), outer * spread(read[b, t, k, n])
                    arrived += load(rates, i) * direct * kept
                    store(h, i, state)
                    store(slopes, i, slope)
                    store(drates, i, load(drates, i) + direct * slope)
                    store(sums, n * LANES, load(sums, n * LANES) + outer * state)
                    i += LANES
                store(arriving, at, arrived)
            for n in range(states):
                dread[b, t, k, n] += total(load(sums, n * LANES))
                store(sums, n * LANES, spread(0))


@_kernel
def _sweep_backwards(
    b: int,
    k: int,
    u: Floats,
    step: Floats,
    halvings: Floats,
    write: Floats,
    read: Floats,
    dy: Floats,
    du: Floats,
    dstep: Floats,
    dwrite: Floats,
) -> None:
    """The gradients that need the states' gradients. `dstep` comes in holding the other sweep's `arriving`."""
    _, length, ways, channels = u.shape
    states = write.shape[3]
    decays, sums = _zeros(states), _zeros(states)
    for first in range(0, channels, _TILE):
        carried, crossing = _zeros(_TILE // LANES * states), _zeros(_TILE // LANES)
        rates = halvings[k, first // LANES :]
        for t in range(length - 1, -1, -1):
            start, i = ((b * length + t) * ways + k) * channels + first, 0
            for d in range(0, min(_TILE, channels - first), LANES):
                at = start + d
                dt, value, outer = load(step, at), load(u, at), load(dy, at)
                x, dx, leaving = dt * value, spread(0), spread(0)
                _fill_decays(decays, dt, rates, i, states)
                for n in range(states):
                    rate, later, written = load(rates, i), load(carried, i), spread(write[b, t, k, n])
                    dh = later + outer * spread(read[b, t, k, n])
                    dx += dh * written
                    leaving += rate * later * written
                    store(carried, i, load(decays, n * LANES) * dh)
                    store(sums, n * LANES, load(sums, n * LANES) + dh * x)
                    i += LANES
                crossed = load(crossing, d) + (load(dstep, at) - x * leaving)
                store(crossing, d, crossed)
                store(du, at, dx * dt)
                store(dstep, at, dx * value + crossed * spread(_LN_2))
            for n in range(states):
                dwrite[b, t, k, n] += total(load(sums, n * LANES))
                store(sums, n * LANES, spread(0))
