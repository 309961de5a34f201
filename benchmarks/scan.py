"""The fused scan beside the loop: python benchmarks/scan.py"""

import time

import torch

from opvm.detection.models.scan import looped_scan, selective_scan


def scan(batch=4):
    """Forward and backward, at the three shapes of m2ca-n's four-way Mamba at 640 px."""
    for length, channels in ((400, 128), (256, 256), (100, 512)):
        u, step = torch.randn(batch, length, 4, channels), 0.2 * torch.rand(batch, length, 4, channels)
        inputs = u, step, -16 * torch.rand(4, 16, channels), *(torch.randn(batch, length, 4, 16) for _ in range(2))
        inputs = [tensor.requires_grad_() for tensor in inputs]
        times = {selective_scan: [], looped_scan: []}
        for _ in range(4):
            for function, its in times.items():
                started = time.process_time()
                torch.autograd.grad(function(*inputs), inputs, u.detach())
                its.append(time.process_time() - started)
        fused, looped = (1000 * min(its) for its in times.values())
        print(
            f"{length} steps, {channels} channels: {fused:.0f} ms of CPU, the loop {looped:.0f}: {looped / fused:.1f}x"
        )


if __name__ == "__main__":
    scan()
