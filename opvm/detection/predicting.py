"""`opvm predict`: a run's detections, drawn and written."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opvm.arrays import Pixels
from opvm.dataset.disk import write_whole
from opvm.dataset.manifest import is_dataset
from opvm.dataset.reading import Dataset
from opvm.detection.checkpoints import load_model
from opvm.detection.devices import explaining_memory, find_device
from opvm.detection.drawing import side_by_side
from opvm.detection.inference import Sighting, detect
from opvm.detection.letterbox import Letterbox
from opvm.detection.offering import Offered, dataset_pairs, registered_pairs
from opvm.detection.recipe import training_recipe
from opvm.detection.runs import PathLike, Run, claim
from opvm.detection.samples import stacked
from opvm.detection.suppression import DISPLAY_CONFIDENCE, Detections
from opvm.errors import OpvmError
from opvm.flights.pairing import find_pairs, pair_paths
from opvm.imaging.encoding import jpeg
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting, silent

DETECTIONS = "detections.json"
PICTURES = "pictures"


@dataclass(frozen=True)
class Predicted:
    output: Path
    pairs: int
    detections: int
    by_class: dict[str, int]
    doubtful: dict[str, str]  # pairs whose registration did not pass, and why
    left_out: dict[str, str]


def predict(
    run: PathLike,
    source: PathLike | None = None,
    output: PathLike | None = None,
    *,
    rgb: PathLike | None = None,
    ir: PathLike | None = None,
    split: str | None = None,
    confidence: float = DISPLAY_CONFIDENCE,
    imgsz: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Predicted:
    """`source` is a dataset or a folder of raw photos. In its place, `rgb` and `ir` name two photos or two folders."""
    trained = Run.open(run)
    side = training_recipe(None, {"imgsz": imgsz}, trained.settings.recipe).imgsz
    model, card = load_model(trained.weights, find_device(device))
    pairs, left_out = _offered(source, rgb, ir, split, progress)
    folder = Path(output) if output else trained.folder / "predictions"
    claim(folder, "predict")
    _clear_earlier(folder)

    def read(pair: Offered) -> tuple[tuple[Offered, Pixels], Pixels]:
        visible, thermal = pair.read()
        size_wh = visible.shape[1], visible.shape[0]
        return (pair, stacked(visible, thermal, size_wh)), stacked(
            visible, thermal, Letterbox.of(size_wh, side).inner_wh
        )

    def write(result: tuple[tuple[Offered, Pixels], Sighting]) -> dict[str, Any]:
        (pair, pixels), (found, _) = result
        drawn = side_by_side(pixels, found.edges, found.classes, card.classes, found.scores)
        write_whole(folder / PICTURES / f"{pair.id}.jpg", jpeg(drawn, 90))
        return _record(pair, pixels, found, card.classes)

    with explaining_memory():
        written = in_parallel(write, detect(model, in_parallel(read, pairs), side, confidence))
        records = list(counting(written, "Detecting", len(pairs), progress))
    content = {"model": card.model, "classes": card.classes, "pairs": records}
    write_whole(folder / DETECTIONS, json.dumps(content).encode())
    counts = Counter(one["label"] for record in records for one in record["detections"])
    doubtful = {pair.id: pair.doubt for pair in pairs if pair.doubt}
    return Predicted(
        folder, len(pairs), counts.total(), {name: counts[name] for name in card.classes}, doubtful, left_out
    )


def _offered(
    source: PathLike | None, rgb: PathLike | None, ir: PathLike | None, split: str | None, progress: Progress
) -> tuple[list[Offered], dict[str, str]]:
    if source and not rgb and not ir and is_dataset(Path(source)):
        return dataset_pairs(Dataset.open(source), split), {}
    if split:
        raise OpvmError("Only a dataset has splits. Leave --split out for raw photos.")
    if source and not rgb and not ir:
        return registered_pairs(find_pairs(Path(source)), progress)
    if rgb and ir and not source:
        return registered_pairs(pair_paths(Path(rgb), Path(ir)), progress)
    raise OpvmError("Name a dataset or a folder of photos, or else both --rgb and --ir.")


def _clear_earlier(folder: Path) -> None:
    """The pictures that an earlier prediction wrote here, and no others."""
    (folder / PICTURES).mkdir(exist_ok=True)
    with suppress(OSError, ValueError, LookupError, TypeError):
        written = {pair["id"] for pair in json.loads((folder / DETECTIONS).read_bytes())["pairs"]}
        for picture in (folder / PICTURES).glob("*.jpg"):
            if picture.stem in written:
                picture.unlink()


def _record(pair: Offered, pixels: Pixels, found: Detections, names: Sequence[str]) -> dict[str, Any]:
    height, width = pixels.shape[:2]
    xyxy = found.edges * (width, height, width, height)
    places = {"xyxy": xyxy}
    if pair.framing and len(xyxy):  # a framing counts from the middle of the first pixel
        places["rgb_xyxy"] = pair.framing.output_to_rgb(xyxy.reshape(-1, 2) - 0.5).reshape(-1, 4) + 0.5
    detections = [
        {"label": names[number], "confidence": round(float(score), 4)}
        | {key: np.round(boxes[place], 2).tolist() for key, boxes in places.items()}
        for place, (number, score) in enumerate(zip(found.classes, found.scores, strict=True))
    ]
    files = {"rgb": str(pair.rgb), "ir": str(pair.ir)}
    return {"id": pair.id, **files, "width": width, "height": height, "detections": detections}
