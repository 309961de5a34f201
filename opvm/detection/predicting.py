"""`opvm predict`: a model's detections in a dataset, raw photos or raw videos, drawn and written."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opvm.arrays import Indices, Pixels
from opvm.building.cards import flights_in, named_flight
from opvm.calibration.rig_file import Calibration, read_calibration
from opvm.dataset.disk import write_whole
from opvm.dataset.manifest import is_dataset
from opvm.dataset.reading import Dataset
from opvm.detection.drawing import side_by_side
from opvm.detection.engines import Engine, fitted, folder_of, open_engine
from opvm.detection.offering import Offered, dataset_pairs, open_recordings, registered_pairs, unused_name
from opvm.detection.prediction_files import PICTURES, VIDEOS, clear_earlier, filming, listing
from opvm.detection.raw_video import Anchor, Synced, anchors_of, synced, video_pairs
from opvm.detection.runs import PathLike, claim
from opvm.detection.suppression import DISPLAY_CONFIDENCE, Detections
from opvm.errors import OpvmError
from opvm.flights.recordings import Recording
from opvm.imaging.encoding import jpeg
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting, silent

_VIDEO_SIDE = 960  # of each half, at most


@dataclass(frozen=True)
class Filmed:
    """One pair of videos. A moment at `t` on the thermal clock is at `offset_s + drift * t` on the visible one."""

    id: str
    rgb: str
    ir: str
    video: str | None  # the annotated one, within the output folder
    offset_s: float
    drift: float
    method: str  # that found the offset


@dataclass(frozen=True)
class Predicted:
    output: Path
    pairs: int  # a video has one for each frame
    detections: int
    by_class: dict[str, int]
    doubtful: dict[str, str]  # pairs and videos whose registration did not pass, and why
    left_out: dict[str, str]
    recordings: list[Filmed] = field(default_factory=list)


class _Film(NamedTuple):
    about: Filmed
    synced: Synced
    anchors: list[Anchor]
    frames: Indices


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
    video: bool = True,
    fps: float | None = None,
    offset_s: float | None = None,
    calib: PathLike | None = None,
    progress: Progress = silent,
) -> Predicted:
    """`run` is a run, one of its weights files, or an exported ONNX file.

    `source` is a dataset, or a folder of raw photos or videos. In its place, `rgb` and `ir` name two files or two
    folders. Of videos, at most `fps` frames a second are used, and with `video` they are drawn into a new one.
    `offset_s` and `calib` are as in `opvm.build`.
    """
    if not ((fps is None or 0 < fps < math.inf) and math.isfinite(offset_s or 0)):
        raise OpvmError("Give --fps as a number above 0, and --offset as a number of seconds.")
    engine = open_engine(Path(run), imgsz, device)
    folder = Path(output) if output else folder_of(Path(run)) / "predictions"
    if folder.suffix.lower() == ".mp4":
        raise OpvmError(f"-o names a folder, not {folder}. The annotated video goes into its `{VIDEOS}` folder.")
    with ExitStack() as stack:
        calibration = read_calibration(Path(calib)) if calib else None
        pairs, recordings, left_out = _offered(source, rgb, ir, split, calibration, folder, stack, progress)
        if not recordings and pairs and (fps or offset_s is not None):
            raise OpvmError("--fps and --offset are for raw videos, and here are none. Leave them out.")
        _require_any(pairs or recordings, left_out)
        claim(folder, "predict")
        in_step = [synced(recording, offset_s, progress) for recording in recordings]
        films = _films(in_step, anchors_of(in_step, calibration, progress), fps, video, left_out)
        _require_any(pairs or films, left_out)
        clear_earlier(folder)
        about = [film.about for film in films]
        heading = {"model": engine.name, "classes": engine.classes, "recordings": list(map(asdict, about))}
        work = _Work(engine, confidence, folder, stack.enter_context(listing(folder, heading)), left_out, progress)
        work.on_photos(pairs)
        for film in films:
            work.on_film(film)
    by_class = {name: work.counts[name] for name in engine.classes}
    return Predicted(folder, work.pairs, work.counts.total(), by_class, work.doubtful, left_out, about)


@dataclass
class _Work:
    engine: Engine
    confidence: float
    folder: Path
    add_record: Callable[[Mapping[str, Any]], None]
    left_out: dict[str, str]
    progress: Progress
    pairs: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    doubtful: dict[str, str] = field(default_factory=dict)

    def on_photos(self, pairs: Sequence[Offered]) -> None:
        def write(drawn: tuple[Offered, Pixels | None]) -> None:
            if drawn[1] is not None:
                (self.folder / PICTURES).mkdir(exist_ok=True)
                write_whole(self.folder / PICTURES / f"{drawn[0].id}.jpg", jpeg(drawn[1], 90))

        for _ in in_parallel(write, self._detected(pairs, len(pairs), math.inf)):
            pass
        self.doubtful |= {pair.id: pair.doubt for pair in pairs if pair.doubt}

    def on_film(self, film: _Film) -> None:
        about, times_s, doubts = film.about, film.synced.rgb.times_s[film.frames], Counter[str]()
        pairs = video_pairs(film.synced, film.anchors, film.frames, about.id)
        with ExitStack() as stack:
            add_frame = None
            for pair, drawn in self._detected(pairs, len(times_s), _VIDEO_SIDE if about.video else 0):
                doubts[pair.doubt] += 1
                if drawn is not None and about.video:
                    frame_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 1
                    add_frame = add_frame or stack.enter_context(filming(self.folder / about.video, frame_s))
                    add_frame(drawn, pair.facts["rgb_time_s"])
        if lost := len(times_s) - doubts.total() + film.synced.rgb.frames_missing:
            self.left_out[about.rgb] = f"{lost:,} of its frames, or their thermal partners, cannot be decoded"
        if reasons := [f"in {count:,} of {len(times_s):,} frames {why}" for why, count in doubts.items() if why]:
            self.doubtful[about.id] = "; ".join(reasons)

    def _detected(
        self, pairs: Iterable[Offered], total: int, drawn_side: float
    ) -> Iterator[tuple[Offered, Pixels | None]]:
        """Records each pair's detections, and draws them on at most `drawn_side` pixels a side."""

        def read(pair: Offered) -> tuple[tuple[Offered, tuple[int, ...], Pixels | None], Pixels]:
            visible, thermal = pair.read()
            shown = fitted(visible, thermal, int(min(drawn_side, max(thermal.shape)))) if drawn_side else None
            return (pair, thermal.shape, shown), fitted(visible, thermal, self.engine.side)

        names, results = self.engine.classes, self.engine.detect(in_parallel(read, pairs), self.confidence)
        for (pair, shape, shown), found in counting(results, "Detecting", total, self.progress):
            self.add_record(_record(pair, shape, found, names))
            self.counts.update(names[number] for number in found.classes)
            self.pairs += 1
            yield pair, None if shown is None else side_by_side(shown, found.edges, found.classes, names, found.scores)


def _offered(
    source: PathLike | None,
    rgb: PathLike | None,
    ir: PathLike | None,
    split: str | None,
    calibration: Calibration | None,
    folder: Path,
    stack: ExitStack,
    progress: Progress,
) -> tuple[list[Offered], list[Recording], dict[str, str]]:
    if source and not rgb and not ir and is_dataset(Path(source)):
        if calibration:
            raise OpvmError("A dataset's pairs are registered already. Leave --calib out.")
        return dataset_pairs(Dataset.open(source), split), [], {}
    if split:
        raise OpvmError("Only a dataset has splits. Leave --split out for raw photos and videos.")
    if source and not rgb and not ir:
        flights = flights_in(Path(source), without=[folder / PICTURES, folder / VIDEOS])
    elif rgb and ir and not source:
        flights = [named_flight(Path(rgb), Path(ir))]
    else:
        raise OpvmError("Name a dataset or a folder of photos or videos, or else both --rgb and --ir.")
    pairs, left_out = registered_pairs(flights, calibration, progress)
    recordings, unused = open_recordings(flights, stack)
    return pairs, recordings, left_out | unused


def _require_any(usable: Sequence[object], left_out: Mapping[str, str]) -> None:
    if not usable:
        cause = next((f"{path}: {reason}" for path, reason in left_out.items()), "No photos or videos were found")
        raise OpvmError(f"{cause}. No pair is left to detect in. Give a dataset, or files that `opvm build` takes.")


def _films(
    recordings: Sequence[Synced],
    anchors: Sequence[list[Anchor] | str],
    fps: float | None,
    video: bool,
    left_out: dict[str, str],
) -> list[_Film]:
    """Those that could not be registered go into `left_out`."""
    films, taken = [], set[str]()
    for place, (one, its) in enumerate(zip(recordings, anchors, strict=True), 1):
        if isinstance(its, str):
            left_out[str(one.rgb.path)] = its
            continue
        name, timing = unused_name(one.rgb.path.stem, taken, place), one.timing
        files = str(one.rgb.path), str(one.ir.path), f"{VIDEOS}/{name}.mp4" if video else None
        about = Filmed(name, *files, round(float(timing.offset_s), 6), round(float(timing.drift), 7), timing.method)
        films.append(_Film(about, one, its, one.frames(fps)))
    return films


def _record(pair: Offered, shape: tuple[int, ...], found: Detections, names: Sequence[str]) -> dict[str, Any]:
    height, width = shape
    xyxy = found.edges * (width, height, width, height)
    places = {"xyxy": xyxy}
    if pair.framing and len(xyxy):  # a framing counts from the middle of the first pixel
        places["rgb_xyxy"] = pair.framing.output_to_rgb(xyxy.reshape(-1, 2) - 0.5).reshape(-1, 4) + 0.5
    detections = [
        {"label": names[number], "confidence": round(float(score), 4)}
        | {key: np.round(boxes[place], 2).tolist() for key, boxes in places.items()}
        for place, (number, score) in enumerate(zip(found.classes, found.scores, strict=True))
    ]
    about = {"rgb": str(pair.rgb), "ir": str(pair.ir), **pair.facts, **({"doubt": pair.doubt} if pair.doubt else {})}
    return {"id": pair.id, **about, "width": width, "height": height, "detections": detections}
