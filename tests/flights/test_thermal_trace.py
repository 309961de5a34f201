import cv2
import numpy as np
import pytest

from opvm.flights.thermal_trace import trace
from opvm.flights.video import Video
from opvm.imaging.scene_mask import Graphic, SceneMask
from opvm.simulation import Leg, Overlay, Zoom, write_video_card
from tests.flights.filming import SIZE_WH, eased, frames, ground, ramp, traced
from tests.flying import small_aircraft, write_video


def swaying(time_s):
    return 60 * (np.sin(2.5 * time_s) + np.sin(1.1 * time_s + 1)) + 45j * np.sin(2.2 * time_s) + 3 * np.sin(9 * time_s)


def shore():
    """Ground, with featureless water in the middle."""
    land = np.clip((abs(np.arange(1500) - 750) - 260) / 10, 0, 1)
    return (ground() * land + 90 * (1 - land)).astype(np.uint8)


@pytest.mark.parametrize(("factor", "seconds"), [(1.05, 0), (1.12, 0), (4, 0), (1.05, 3), (4, 1)])
def test_a_zoom_gives_a_new_level_and_zooming_back_the_first(tmp_path, factor, seconds):
    images = frames(
        4 + 2 * seconds, scale=lambda t: factor ** (ramp(t, 1.3, seconds) - ramp(t, 2.7 + seconds, seconds))
    )
    thermal = traced(tmp_path, images)
    wide = thermal.zoom_levels(np.array([0, 1.1, 2.9 + 2 * seconds, 3.9 + 2 * seconds]))
    close = thermal.zoom_levels(np.array([1.6, 2.3]) + seconds)
    assert len(set(wide)) == len(set(close)) == 1
    assert wide[0] != close[0]
    if seconds:
        between_s = 1.3 + seconds * np.array([0.2, 0.5, 0.8])
        assert len({*thermal.zoom_levels(between_s), wide[0], close[0]}) == 5
        assert np.isnan(thermal.motion_between(between_s, between_s + 0.02)).all()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"scale": lambda t: 1.05 ** ramp(t, 2.5, 0), "freeze": (2, 3)}, id="slightly, in a freeze"),
        pytest.param({"scale": lambda t: 3 ** ramp(t, 2.5, 0), "freeze": (2, 3)}, id="far, in a freeze"),
        pytest.param({"scale": lambda t: 8 ** ramp(t, 2.5, 0)}, id="eightfold"),
        pytest.param({"scale": lambda t: 2 ** ramp(t, 0.8, 4.4)}, id="slowly"),
        pytest.param({"scale": lambda t: 1.2 ** eased(t, 2, 2)}, id="easing in and out"),
        pytest.param({"scale": lambda t: 1.1 ** ramp(t, 2, 1) * 60 / (50 + 4 * t)}, id="in a climb"),
    ],
)
def test_a_zoom_is_found(tmp_path, options):
    before, after = traced(tmp_path, frames(6, **options)).zoom_levels(np.array([0.5, 5.8]))
    assert before != after


def test_a_zoom_onto_featureless_ground_is_found(tmp_path):
    images = frames(3, scene=shore(), place=lambda t: 200 + 5 * t, scale=lambda t: 4 ** ramp(t, 1.5, 0))
    before, after = traced(tmp_path, images).zoom_levels(np.array([1.0, 2.0]))
    assert before != after


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"scale": lambda t: 60 / (60 + 25 * eased(t, 0.5, 6))}, id="climb"),
        pytest.param({"scale": lambda t: 45 / (45 - 25 * eased(t, 0.2, 6))}, id="descent"),
        pytest.param({"scale": lambda t: 60 / (60 + 4 * t), "freeze": (2, 3.5)}, id="freeze in a climb"),
        pytest.param({"turn": lambda t: 3 * eased(t, 3, 1.05, 0.2)}, id="fast turn"),
        pytest.param({"turn": lambda t: 3 * eased(t, 2, 4.4, 0.4), "freeze": (4, 5)}, id="freeze in a turn"),
        pytest.param({"freeze": (1, 6)}, id="freeze until the view is new"),
    ],
)
def test_flying_is_no_zoom(tmp_path, options):
    assert len(set(traced(tmp_path, frames(7, **options)).zoom_levels(np.arange(0, 7, 0.1)))) == 1


def test_featureless_ground_is_no_zoom(tmp_path):
    images = frames(7, scene=shore(), place=lambda t: 130 * t - 450)
    assert len(set(traced(tmp_path, images).zoom_levels(np.arange(0, 7, 0.1)))) == 1


def test_heights_tell_a_short_climb_from_a_zoom(tmp_path):
    times_s = np.arange(0, 5, 0.7)
    heights_m = np.array([60 + 6 * eased(time_s, 1.2, 2.5) for time_s in times_s])
    thermal = traced(tmp_path, frames(5, scale=lambda t: 60 / (60 + 6 * eased(t, 1.2, 2.5))))
    assert len(set(thermal.zooms.without_climbs(times_s, heights_m).levels(times_s))) == 1
    for unexplained_m in (60, np.nan):
        levels = thermal.zooms.without_climbs(times_s, np.full(len(times_s), unexplained_m)).levels(times_s)
        assert levels[0] != levels[-1]


def test_the_levels_of_a_simulated_flight_are_its_zooms(tmp_path):
    plan = [Leg(2, "cruise", "black", zoom) for zoom in (Zoom(), Zoom(ir=2), Zoom(ir=1.5, seconds=1), Zoom())]
    aircraft = small_aircraft(rgb_size_wh=(64, 36))
    truth = write_video_card(tmp_path, aircraft=aircraft, plan=plan, freezes=[(1, 0.6)], rgb_rate=1)
    times_s = np.array([0.2, 0.9, 1.7, 3.1, 4.5, 5.1, 5.5, 7])
    levels = trace(Video(truth.ir_path), lambda *_: None).zoom_levels(times_s)
    zooms = np.array([truth.ir_zoom_at(time_s) for time_s in times_s])
    assert np.array_equal(levels[:, None] == levels, zooms[:, None] == zooms)


def test_motion_between_nearby_times_is_exact_under_a_brisk_sway(tmp_path):
    thermal = traced(tmp_path, frames(5, place=swaying, freeze=(3, 4)))
    rng = np.random.default_rng(0)
    from_s = rng.uniform(0.05, 2.9, 200)
    to_s = from_s + rng.uniform(-0.05, 0.05, 200)
    motion = thermal.motion_between(from_s, to_s)
    assert abs(motion[:, :2] @ [1, 1j] * SIZE_WH[0] + swaying(to_s) - swaying(from_s)).max() < 0.15
    assert abs(motion[:, 2:]).max() < 1e-3
    assert np.isnan(thermal.motion_between(np.array([3.5, 6]), np.array([3.52, 6.02]))).all()


def test_a_sensors_fixed_pattern_on_plain_ground_does_not_hold_the_camera_still(tmp_path):
    scene, rng = np.full((600, 700), 90, np.uint8), np.random.default_rng(0)
    scene[250:350, 280:420] = ground()[250:350, 280:420]
    pattern = cv2.resize(rng.normal(0, 1.5, (128, 160)), SIZE_WH) + rng.normal(0, 1, SIZE_WH[0])
    images = frames(4, scene=scene, place=lambda t: swaying(t) / 4)
    times_s, places, _ = traced(tmp_path, [cv2.convertScaleAbs(image + pattern) for image in images]).path()
    assert abs(places[:, :2] @ [1, 1j] * SIZE_WH[0] + (swaying(times_s) - swaying(0)) / 4).max() < 2


def test_changing_text_is_no_activity(tmp_path):
    overlay, still = Overlay(changing_text=True), frames(2, place=lambda _: 0)
    readouts = [(f"{number * 137:05d}",) * 3 for number in range(len(still))]
    video = Video(write_video(tmp_path / "text.mp4", list(map(overlay.on, still, readouts))))
    assert trace(video, lambda *_: None).is_lively(1, 0.5)
    text = np.any([overlay.covered(SIZE_WH, readout) for readout in readouts], axis=0)
    video.mask = SceneMask(SIZE_WH, (0, 0, *SIZE_WH), text * np.uint8(Graphic.TEXT))
    assert not trace(video, lambda *_: None).is_lively(1, 0.5)
