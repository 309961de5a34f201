"""How accuracy falls when the thermal picture is out of register."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from opvm.arrays import Indices, Pixels
from opvm.dataset.reading import Dataset
from opvm.detection.metrics import measure
from opvm.detection.samples import Sample
from opvm.detection.suppression import Detections
from opvm.parallel import in_parallel

SHIFTS_PX = (0, 1, 2, 4, 8)
SHIFT_PAIRS = 500  # by default. Each costs four more passes

_DIRECTIONS = (1, 1j, -1, -1j)  # right, down, left and up, which the pairs take in turn


@dataclass(frozen=True)
class Shifted:
    shift_px: int  # in thermal pixels, as `error_px` is
    pairs: int
    map50: float
    map50_95: float


def spread_over(samples: Sequence[Sample], most: int) -> Indices:
    """At most so many places, evenly spaced."""
    return np.linspace(0, len(samples) - 1, min(most, len(samples))).round().astype(int)


def thermal_pixels(data: Dataset) -> dict[str, float]:
    """How many of a pair's pixels make one of its thermal sensor's, for the pairs that were registered or measured."""
    ratios = data.pairs["error_output_px"] / data.pairs["error_px"]
    is_known = np.isfinite(ratios) & (ratios > 0)
    return dict(zip(data.pairs["id"][is_known], ratios[is_known], strict=True))


def shifted_pictures(
    samples: Sequence[Sample], places: Indices, pictures: Callable[[int], Pixels], enlargements: dict[str, float]
) -> Iterator[tuple[int, Pixels]]:
    """Each of these pairs at each shift but 0, with the shift. `pictures` gives a pair resized for the model."""

    def variants(turn: int) -> list[tuple[int, Pixels]]:
        sample, pixels = samples[places[turn]], pictures(int(places[turn]))
        step = _DIRECTIONS[turn % 4] * enlargements.get(sample.id, 1) * max(pixels.shape[:2]) / max(sample.size_wh)
        return [(shift, _with_thermal_moved(pixels, shift * step)) for shift in SHIFTS_PX[1:]]

    return (one for its in in_parallel(variants, range(len(places))) for one in its)


def scores_by_shift(
    samples: Sequence[Sample], unshifted: Sequence[Detections], shifted: Iterable[tuple[int, Detections]]
) -> list[Shifted]:
    """With nothing in `shifted`, as for a model that ignores the thermal picture, every shift scores as none does."""
    found: dict[int, list[Detections]] = {0: list(unshifted)}
    for shift, its in shifted:
        found.setdefault(shift, []).append(its)
    scores = {shift: measure(samples, its).overall for shift, its in found.items()}
    rows = ((shift, scores.get(shift, scores[0])) for shift in SHIFTS_PX)
    return [Shifted(shift, len(samples), its.map50, its.map50_95) for shift, its in rows]


def _with_thermal_moved(pixels: Pixels, by_px: complex) -> Pixels:
    """Lanczos blurs least at a fraction of a pixel, and blur would be taken for the shift's doing."""
    matrix, size = np.array([[1, 0, by_px.real], [0, 1, by_px.imag]], float), (pixels.shape[1], pixels.shape[0])
    thermal = np.ascontiguousarray(pixels[..., 3])
    moved = cv2.warpAffine(thermal, matrix, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
    return np.dstack([pixels[..., :3], moved])
