"""The frames of a video that are worth searching for a board."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from opvm.arrays import Pixels
from opvm.flights.footage import Frame
from opvm.flights.video import Video

_MAX_STRETCHES = 120
_SHORTEST_STRETCH_S = 0.25


def sharp_frames(path: Path) -> Iterator[tuple[float, Pixels]]:
    """The sharpest frame of each short stretch, and its time from the start."""
    with closing(Video(path)) as video:
        times_s = video.times_s - video.times_s[0]
        stretch_s = max(video.duration_s / _MAX_STRETCHES, _SHORTEST_STRETCH_S)
        for _, stretch in groupby(video.read(range(len(video))), lambda read: times_s[read[0]] // stretch_s):
            index, frame = max(stretch, key=lambda read: _sharpness(read[1]))
            yield float(times_s[index]), _pixels(frame)


def frames_at(path: Path, times_s: Sequence[float]) -> Iterator[tuple[float, Pixels]]:
    """The nearest frame to each of some rising times that the video lasts until, under the time that was asked."""
    with closing(Video(path)) as video:
        within_s = [time_s for time_s in times_s if time_s < video.duration_s]
        asked = dict(zip(video.nearest(np.array(within_s) + video.times_s[0]).tolist(), within_s, strict=True))
        for index, frame in video.read(list(asked)):
            yield asked[index], _pixels(frame)


def _pixels(frame: Frame) -> Pixels:
    return frame.grey() if frame.is_measured else frame.rgb()


def _sharpness(frame: Frame) -> float:
    """Blur spreads a step over more pixels, which lowers the sum of squared slopes. The camera's gain cancels."""
    grey = frame.luma()
    step = max(grey.shape[1] // 640, 1)
    smooth = cv2.GaussianBlur(grey[::step, ::step].astype(np.float32), (0, 0), 1)
    slopes = sum(cv2.norm(cv2.Sobel(smooth, cv2.CV_32F, dx, 1 - dx), cv2.NORM_L2SQR) for dx in (0, 1))
    return slopes / (float(smooth.var()) + 1e-9)
