"""SSEM: a map is weighted by a copy of itself whose amplitude and phase were filtered."""

import torch
from torch import Tensor, nn

_SILENT = 1e-12  # a bin with less power has no phase, and no finite gradient for one
_PHASE_KERNELS = (7, 11, 15)


def strip_convolutions(width: int, kernel: int) -> nn.Sequential:
    """A depth-wise k x 1, then 1 x k."""
    shapes = (kernel, 1), (1, kernel)
    return nn.Sequential(*(nn.Conv2d(width, width, shape, padding="same", groups=width) for shape in shapes))


class SpectralEnhancement(nn.Module):
    def __init__(self, width: int, *, amplitude: bool, phase: bool) -> None:
        super().__init__()
        self.amplitude = nn.Sequential(
            *(layer for _ in range(2 * amplitude) for layer in (nn.Conv2d(width, width, 1), nn.LeakyReLU(0.1)))
        )
        thirds = width - 2 * (width // 3), width // 3, width // 3
        self.phase = nn.ModuleList(
            nn.Sequential(strip_convolutions(width, kernel), nn.Conv2d(width, third, 1))
            for kernel, third in zip(_PHASE_KERNELS, thirds, strict=True)
            if phase
        )

    def forward(self, x: Tensor) -> Tensor:
        amplitude, phase = amplitude_and_phase(x.float())
        amplitude = self.amplitude(amplitude).float()
        if self.phase:
            phase = torch.cat([branch(phase) for branch in self.phase], 1).float()
        # Not torch.polar, whose gradient is wrong for the negative amplitudes that LeakyReLU lets through.
        spectrum = torch.complex(amplitude * phase.cos(), amplitude * phase.sin())
        weight: Tensor = torch.fft.irfft2(spectrum, x.shape[-2:], norm="ortho").abs()
        return x + x * weight


def amplitude_and_phase(x: Tensor) -> tuple[Tensor, Tensor]:
    spectrum = torch.fft.rfft2(x, norm="ortho")
    height, width = x.shape[-2:]
    rows, columns = (torch.arange(count, device=x.device) for count in spectrum.shape[-2:])
    # These bins are real, and rounding alone would decide between a phase of pi and one of -pi.
    is_real = (2 * rows % height == 0)[:, None] & (2 * columns % width == 0)
    real, imaginary = spectrum.real, spectrum.imag.masked_fill(is_real, 0)
    power = real**2 + imaginary**2
    is_silent = power < _SILENT
    return (power + _SILENT).sqrt(), torch.atan2(imaginary.masked_fill(is_silent, 0), real.masked_fill(is_silent, 1))
