"""A video's subtitles: the file beside it or else the track inside it. No picture is decoded."""

from pathlib import Path

import av
import numpy as np

from opvm.errors import BadFileError
from opvm.flights.telemetry import subtitles
from opvm.flights.telemetry.cue_fields import Cues
from opvm.flights.telemetry.track import Track
from opvm.flights.video import OPEN_OPTIONS


def read(path: Path) -> Track:
    for suffix in (".SRT", ".srt", ".ASS", ".ass"):
        if (beside := path.with_suffix(suffix)).is_file():
            return subtitles.read(beside)
    try:
        cues = _embedded_cues(path)
    except (av.FFmpegError, OSError) as error:
        cause = f"it cannot be read as a video ({error.strerror})"
        raise BadFileError(path, cause, "Copy it again from the aircraft's card") from error
    if not cues:
        cause = "it has no subtitles, either inside it or in an .SRT or .ASS file of the same name"
        raise BadFileError(path, cause, "Turn on video subtitles in the flight app, or give another log")
    start_s, end_s, texts = zip(*cues, strict=True)
    return subtitles.track_of_cues(path, Cues(list(texts)), np.array(start_s), np.array(end_s))


def _embedded_cues(path: Path) -> list[tuple[float, float, str]]:
    with av.open(path.absolute(), options=OPEN_OPTIONS, metadata_errors="replace") as video:
        if not video.streams.subtitles:
            return []
        track = video.streams.subtitles[0]
        for stream in video.streams:
            if stream is not track:
                stream.discard = av.stream.Discard.all  # so that the demuxer seeks past the pictures
        # MP4's timed text starts with two bytes of length.
        text_start = 2 if track.codec_context and track.codec_context.name == "mov_text" else 0
        return [
            (
                float(packet.pts * packet.time_base),
                float((packet.pts + (packet.duration or 0)) * packet.time_base),
                bytes(packet)[text_start:].decode(errors="replace") + "\n",
            )
            for packet in video.demux(track)
            if packet.pts is not None
        ]
