"""A simulated flight as the videos and subtitles on a DJI card."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from opvm.arrays import Pixels
from opvm.simulation.aircraft import FOCAL_35MM, MAKE, Aircraft
from opvm.simulation.cameras import ThermalCamera, VisibleCamera, automatic_span, white_hot
from opvm.simulation.card import START, card_file
from opvm.simulation.flight import Flight, Leg, Manoeuvre, Traffic
from opvm.simulation.lighting import Lighting
from opvm.simulation.overlay import NO_OVERLAY, Overlay
from opvm.simulation.town import Town
from opvm.simulation.video_truth import VideoTruth

DEFAULT_PLAN = (Leg(6, "cruise"), Leg(5, "hover"), Leg(4, "cruise"), Leg(4, "cruise", "night"))
DEFAULT_FREEZES = ((2.6, 0.8),)
_GAIN_SETTLES_S = 0.7


def write_video_card(
    folder: Path | str,
    *,
    seed: int = 0,
    aircraft: Aircraft | None = None,
    plan: Sequence[Leg | tuple[float, Manoeuvre, Lighting]] = DEFAULT_PLAN,
    freezes: Sequence[tuple[float, float]] = DEFAULT_FREEZES,
    offset_s: float = 0.7,
    drift: float = 1.0005,
    rgb_rate: Fraction | int = Fraction(30000, 1001),
    ir_rate: Fraction | int = 25,
    start: datetime = START,
    stamp_error_s: float = 0.12,
    height_m: float = 60.0,
    speed_mps: float = 15.0,
    sway_deg: float = 0.6,
    traffic: Traffic = "fitful",
    rgb_overlay: Overlay = NO_OVERLAY,
    ir_overlay: Overlay = NO_OVERLAY,
) -> VideoTruth:
    """Films the plan as `_V.MP4` and `_T.MP4`, each with its `.SRT`, and returns the truth.

    The thermal video starts `offset_s` into the visible one, a second of it lasts `drift` seconds, and the wall clock
    in its subtitles is `stamp_error_s` ahead. Both end with the plan. The seed picks the town and the sway.
    """
    aircraft = aircraft or Aircraft(rgb_size_wh=(1280, 720))
    legs = [Leg(*leg) for leg in plan]
    flight = Flight(legs, seed=seed, height_m=height_m, speed_mps=speed_mps, sway_deg=sway_deg, traffic=traffic)
    if offset_s >= flight.duration_s:
        raise ValueError(f"the thermal video would start at {offset_s} s, after the plan's end")
    if any(side % 2 for side in (*aircraft.rgb_size_wh, *aircraft.ir_size_wh)):
        raise ValueError(f"H.264 needs even sizes, not {aircraft.rgb_size_wh} and {aircraft.ir_size_wh}")
    truth = VideoTruth(
        rgb_path=card_file(folder, start, start, 1, "V.MP4"),
        ir_path=card_file(folder, start, start, 1, "T.MP4"),
        aircraft=aircraft,
        start=start,
        offset_s=offset_s,
        drift=drift,
        rgb_rate=Fraction(rgb_rate),
        ir_rate=Fraction(ir_rate),
        freezes=tuple(freezes),
        flight=flight,
        town=Town(seed),
        rgb_overlay=rgb_overlay,
        ir_overlay=ir_overlay,
    )
    rgb_rng, ir_rng = np.random.default_rng([seed, 4]).spawn(2)
    with ThreadPoolExecutor(1) as pool:
        thermal = pool.submit(_encode, truth.ir_path, _thermal_frames(truth, ir_rng), truth.ir_rate, truth)
        _encode(truth.rgb_path, _visible_frames(truth, rgb_rng), truth.rgb_rate, truth)
        thermal.result()
    for path, cues in (
        (truth.rgb_log_path, _cues(truth, thermal=False, stamp_error_s=0)),
        (truth.ir_log_path, _cues(truth, thermal=True, stamp_error_s=stamp_error_s)),
    ):
        with path.open("w", encoding="ascii", newline="\n") as subtitles:
            subtitles.writelines(cues)
    return truth


def _frame_times(truth: VideoTruth, *, thermal: bool) -> Iterator[float]:
    rate = truth.ir_rate if thermal else truth.rgb_rate
    length_s = (truth.flight.duration_s - truth.offset_s) / truth.drift if thermal else truth.flight.duration_s
    return (float(index / rate) for index in range(math.ceil(length_s * rate - 1e-9)))


def _visible_frames(truth: VideoTruth, rng: np.random.Generator) -> Iterator[Pixels]:
    flight = truth.flight
    camera = VisibleCamera(truth.town, truth.aircraft, flight.height_m, rng)
    for time_s in _frame_times(truth, thermal=False):
        pose, lighting = flight.pose_at(time_s), flight.leg_at(time_s).lighting
        zoom, _ = flight.zoom_at(time_s)
        image = camera.picture(pose, lighting, time_s=time_s, town_time_s=flight.town_time_at(time_s), zoom=zoom)
        yield truth.rgb_overlay.on(image, truth.readout_at(time_s))


def _thermal_frames(truth: VideoTruth, rng: np.random.Generator) -> Iterator[Pixels]:
    flight = truth.flight
    camera = ThermalCamera(truth.town, truth.aircraft, flight.height_m, rng)
    span = picture = None
    for ir_time_s in _frame_times(truth, thermal=True):
        if picture is None or not truth.is_frozen(ir_time_s):
            time_s = truth.rgb_time_of(truth.exposed_at(ir_time_s))
            celsius = camera.celsius(
                flight.pose_at(time_s),
                town_time_s=flight.town_time_at(time_s),
                lighting=flight.leg_at(time_s).lighting,
                zoom=truth.ir_zoom_at(ir_time_s),
            )
            wanted = automatic_span(celsius) + [0.7, 1.6] * np.sin(np.array([0.8, 1.3]) * time_s)
            span = wanted if span is None else span + (wanted - span) * min(1, 1 / (_GAIN_SETTLES_S * truth.ir_rate))
            picture = cv2.cvtColor(white_hot(celsius, *span), cv2.COLOR_GRAY2RGB)
        yield truth.ir_overlay.on(picture, truth.readout_at(truth.rgb_time_of(ir_time_s)))


def _encode(path: Path, frames: Iterable[Pixels], rate: Fraction, truth: VideoTruth) -> None:
    import av

    # Without this flag the MP4 muxer drops tags that it has no box for, such as the serial number.
    with av.open(path, "w", format="mp4", options={"movflags": "use_metadata_tags"}) as video:
        video.metadata.update(make=MAKE, model=truth.aircraft.model, serial_number=truth.aircraft.serial)
        # One thread, because x264's output depends on their number.
        options = {
            "preset": "superfast",
            "crf": "21",
            "g": str(round(rate)),
            "bf": "0",
            "sc_threshold": "0",
            "threads": "1",
        }
        stream = video.add_stream("libx264", rate, options)
        for index, picture in enumerate(frames):
            if index == 0:
                stream.height, stream.width = picture.shape[:2]
            planes: Pixels = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        video.mux(stream.encode())


def _cues(truth: VideoTruth, *, thermal: bool, stamp_error_s: float) -> Iterator[str]:
    """In the bracket dialect of a Mavic 3T, whose thermal cues have no exposure."""
    frame_s = float(1 / (truth.ir_rate if thermal else truth.rgb_rate))
    for number, cue_s in enumerate(_frame_times(truth, thermal=thermal), 1):
        time_s = truth.rgb_time_of(cue_s) if thermal else cue_s
        pose, clock = truth.flight.pose_at(time_s), truth.start + timedelta(seconds=time_s + stamp_error_s)
        yaw, pitch, roll = pose.gimbal_deg
        camera = _camera_tags(truth, time_s, thermal=thermal)
        yield (
            f"{number}\n{_cue_time(cue_s)} --> {_cue_time(cue_s + frame_s)}\n"
            f'<font size="28">FrameCnt: {number}, DiffTime: {frame_s * 1000:.0f}ms\n'
            f"{clock:%Y-%m-%d %H:%M:%S}.{clock.microsecond // 1000:03d}\n"
            f"{camera}, [latitude: {pose.lat:.6f}] [longitude: {pose.lon:.6f}] "
            f"[rel_alt: {pose.height_m:.3f} abs_alt: {pose.altitude_m:.3f}] "
            f"[gb_yaw: {yaw:.1f} gb_pitch: {pitch:.1f} gb_roll: {roll:.1f}] </font>\n\n"
        )


def _camera_tags(truth: VideoTruth, time_s: float, *, thermal: bool) -> str:
    rgb_zoom, ir_zoom = truth.flight.zoom_at(time_s, as_logged=True)
    if thermal:
        return f"[focal_len: {FOCAL_35MM / truth.aircraft.ir_share:.2f}] [dzoom_ratio: {ir_zoom:.2f}]"
    zoom = truth.aircraft.zoom * rgb_zoom
    return (
        "[iso: 100] [shutter: 1/1000.0] [fnum: 2.8] [ev: 0] [color_md : default] "
        f"[focal_len: {FOCAL_35MM * zoom:.2f}] [dzoom_ratio: {zoom:.2f}]"
    )


def _cue_time(seconds: float) -> str:
    return f"{datetime.min + timedelta(seconds=seconds):%H:%M:%S,%f}"[:-3]
