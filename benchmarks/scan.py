"""The fused scan beside the loop and mambapy, forward and backward: python benchmarks/scan.py [--device cuda]

mambapy is no dependency: install it in a folder of its own, and put that on PYTHONPATH (docs/scan.md).
"""

import argparse
import ctypes
import platform
import re
import time
from importlib.util import find_spec
from pathlib import Path

import torch

from opvm.detection.models.catalogue import SCALES, find_entry
from opvm.detection.models.m2ca import POOLED_SIDES
from opvm.detection.models.scan import looped_scan, selective_scan

WAYS, STATES = 4, 16


def both_passes(scan, inputs, dy):
    y = scan(*inputs)
    return y.detach(), torch.autograd.grad(y, inputs, dy)


def prepared_for_mambapy(inputs, dy):
    """It has one way, so the four lie in its batch, laid out before the clock starts. Its skip term is left out."""
    from mambapy.pscan import pscan

    def folded(x):
        return x.detach().transpose(1, 2).flatten(0, 1).contiguous()

    u, step, rate, write, read = inputs
    rates = rate.detach().mT.repeat(len(u), 1, 1)[:, None].contiguous()
    given, dy = [x.requires_grad_() for x in (folded(u), folded(step), rates, folded(write), folded(read))], folded(dy)

    def scan(u, step, rates, write, read):
        states = pscan((step[..., None] * rates).exp(), (step * u)[..., None] * write[:, :, None])
        return (states @ read[..., None])[..., 0]

    def run():
        y, gradients = both_passes(scan, given, dy)
        return y.unflatten(0, (-1, WAYS)).transpose(1, 2), gradients

    return run


def seconds(run, device):
    """On one CPU thread it is that thread's own time, which other programs hardly disturb."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    clock = time.process_time if device == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    wait()
    started = clock()
    run()
    wait()
    return clock() - started


def peak_bytes(run, device):
    """Beyond the inputs, and then the output. On the CPU it is the resident size, which needs Linux with glibc."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        y, _ = run()
        return torch.cuda.max_memory_allocated() - before, y

    def highest():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = highest()
    y, _gradients = run()  # held until the mark is read, since Linux updates it lazily
    return highest() - before, y


def compare(batch, length, channels, device, repeats):
    shape = batch, length, WAYS
    u, dy, step = torch.randn(*shape, channels), torch.randn(*shape, channels), 0.1 * torch.rand(*shape, channels)
    inputs = u, step, -16 * torch.rand(WAYS, STATES, channels), torch.randn(*shape, STATES), torch.randn(*shape, STATES)
    inputs, dy = [tensor.to(device).requires_grad_() for tensor in inputs], dy.to(device)
    runs = {
        "fused": lambda: both_passes(selective_scan, inputs, dy),
        "loop": lambda: both_passes(looped_scan, inputs, dy),
    }
    if find_spec("mambapy"):
        runs["mambapy"] = prepared_for_mambapy(inputs, dy)
    expected, memory, times = runs["fused"]()[0], {}, {}
    for name, run in runs.items():
        memory[name], y = peak_bytes(run, device)
        torch.testing.assert_close(y, expected, rtol=1e-3, atol=1e-3)
        times[name] = min(seconds(run, device) for _ in range(repeats))
    others = "".join(
        f"; {name} {times[name] / times['fused']:.1f}x the time, {memory[name] / memory['fused']:.1f}x the memory"
        for name in list(runs)[1:]
    )
    return f"{1000 * times['fused']:.2f} ms, {memory['fused'] / 1e6:.0f} MB{others}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["m2ca-n", "m2ca"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    cuda = options.device == "cuda"
    print(torch.cuda.get_device_name() if cuda else f"{platform.machine()}, threads: {options.threads}")
    if not find_spec("mambapy"):
        print("mambapy is not installed, so it is left out")
    for model in options.models:
        # The single-spectrum four-way Mamba of each level at 640 px, which is the level's widest scan.
        for side, width in zip(POOLED_SIDES, SCALES[find_entry(model).design.scale].widths[2:], strict=True):
            found = compare(options.batch, side**2, 2 * width, options.device, options.repeats)
            print(f"{model}, batch {options.batch}, {side**2} steps, {2 * width} channels: {found}", flush=True)


if __name__ == "__main__":
    main()
