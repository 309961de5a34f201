"""The frames of a video that are worth searching for a board."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import av
import cv2
import numpy as np

from opvm.arrays import Pixels
from opvm.errors import BadFileError

_MAX_STRETCHES = 120
_SHORTEST_STRETCH_S = 0.25

TimedFrames = Iterator[tuple[float, av.VideoFrame]]


def sharp_frames(path: Path) -> Iterator[tuple[float, Pixels]]:
    """The sharpest frame of each short stretch, and its time from the start."""
    with _decoded(path) as (frames, duration_s):
        stretch_s = max(duration_s / _MAX_STRETCHES, _SHORTEST_STRETCH_S)
        for _, stretch in groupby(frames, lambda timed: timed[0] // stretch_s):
            time_s, frame = max(stretch, key=lambda timed: _sharpness(timed[1]))
            yield time_s, _pixels(frame)


def frames_at(path: Path, times_s: Sequence[float]) -> Iterator[tuple[float, Pixels]]:
    """The nearest frame to each of some rising times that the video lasts until, under the time that was asked."""
    waiting = list(reversed(times_s))
    with _decoded(path) as (frames, _):
        last = None
        for timed in frames:
            while waiting and timed[0] >= waiting[-1]:
                wanted = waiting.pop()
                yield wanted, _pixels((last if last and wanted - last[0] < timed[0] - wanted else timed)[1])
            last = timed


@contextmanager
def _decoded(path: Path) -> Iterator[tuple[TimedFrames, float]]:
    remedy = "Check that it plays, or copy it from the camera again"
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise BadFileError(path, "it holds no video", remedy)
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            start_s = float((stream.start_time or 0) * (stream.time_base or 0))
            rate = float(stream.average_rate or 30)
            numbered = enumerate(container.decode(stream))
            frames = ((n / rate if frame.pts is None else frame.time - start_s, frame) for n, frame in numbered)
            yield frames, (container.duration or 0) / av.time_base
    except av.FFmpegError as error:
        raise BadFileError(path, f"it cannot be decoded as a video ({error.strerror})", remedy) from error


def _is_deep_grey(frame: av.VideoFrame) -> bool:
    return len(frame.format.components) == 1 and frame.format.components[0].bits > 8


def _pixels(frame: av.VideoFrame) -> Pixels:
    return frame.to_ndarray(format="gray16le" if _is_deep_grey(frame) else "rgb24")


def _sharpness(frame: av.VideoFrame) -> float:
    """Blur spreads a step over more pixels, which lowers the sum of squared slopes. The camera's gain cancels."""
    grey = frame.to_ndarray(format="gray16le" if _is_deep_grey(frame) else "gray")
    step = max(grey.shape[1] // 640, 1)
    smooth = cv2.GaussianBlur(grey[::step, ::step].astype(np.float32), (0, 0), 1)
    slopes = sum(cv2.norm(cv2.Sobel(smooth, cv2.CV_32F, dx, 1 - dx), cv2.NORM_L2SQR) for dx in (0, 1))
    return slopes / (float(smooth.var()) + 1e-9)
