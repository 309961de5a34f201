import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from opvm.imaging.borders import find_bounds
from opvm.imaging.masking import find_masks
from opvm.imaging.stills import read_visible
from opvm.imaging.stretch import levels_of


def ground(seed, size_wh=(320, 240)):
    noise = np.random.default_rng(seed).normal(size=size_wh[::-1]).astype(np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), 2)
    return np.clip(120 + 30 * texture / texture.std(), 40, 200).astype(np.uint8)


def masks_of(images):
    return find_masks(lambda places: [(images[place], images[place]) for place in places], len(images))


@given(st.tuples(*[st.one_of(st.just(0), st.integers(4, 70))] * 4), st.sampled_from([0, 16, 255]), st.booleans())
def test_a_border_is_found_to_within_its_bleed(widths, level, is_jpeg):
    left, top, right, bottom = widths
    assume(bottom or top <= 40)  # a deep band at the top alone is sky
    image = cv2.copyMakeBorder(ground(0), top, bottom, left, right, cv2.BORDER_CONSTANT, value=level)
    if is_jpeg:
        image = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_GRAYSCALE)
    inwards = np.subtract(find_bounds(image), (left, top, left + 320, top + 240)) * (1, 1, -1, -1)
    assert inwards.tolist() == [2 if width else 0 for width in widths]


@pytest.mark.parametrize("level", [0, 255])
def test_a_clipped_sky_is_scene(level):
    skyline, horizon = ground(0), ground(1)
    for x in range(320):
        skyline[: 70 + round(12 * np.sin(x / 9)), x] = level
    horizon[:70] = level
    assert find_bounds(skyline) == find_bounds(horizon) == (0, 0, 320, 240)


def test_a_single_status_bar_is_a_border():
    image = ground(0)
    image[210:] = 0
    cv2.putText(image, "N46.8 E8.2", (90, 231), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255, 1)
    assert find_bounds(image) == (0, 0, 320, 208)


def test_a_car_that_the_gimbal_follows_is_scene():
    images = [cv2.rectangle(ground(seed, (640, 480)), (312, 222), (327, 257), 240, -1) for seed in range(16)]
    for image in images:
        image[230:235, 315:325] = 30
    assert masks_of(images).rgb.is_whole


@pytest.mark.parametrize("kind", ["red", "16-bit"])
def test_ink_that_grey_levels_hide_is_painted_out(kind):
    def drawn(seed):
        scene = ground(seed, (640, 480))
        ink = cv2.putText(np.zeros_like(scene), "SN 1581 REC", (30, 50), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 1, 2) > 0
        clean = np.dstack([scene // 2 + 16] * 3) if kind == "red" else scene.astype(np.uint16) + 7000
        image = clean.copy()
        image[ink] = (255, 0, 0) if kind == "red" else 7400
        return image, clean

    images, cleans = zip(*map(drawn, range(8)), strict=True)
    painted = masks_of(images).rgb.painted_out(images[0])
    assert painted.dtype == images[0].dtype
    assert painted.max() < cleans[0].max() + 20


def test_black_bars_that_only_the_lit_frames_show_hold_for_the_dark_ones():
    images = [ground(seed) if seed < 3 else np.zeros((240, 320), np.uint8) for seed in range(6)]
    barred = [cv2.copyMakeBorder(image, 30, 30, 0, 0, cv2.BORDER_CONSTANT) for image in images]
    assert masks_of(barred).rgb.bounds == (0, 32, 320, 268)


def test_a_margin_does_not_flatten_the_thermal_stretch():
    values = ground(0).astype(np.uint16) * 4 + 7000
    padded = cv2.copyMakeBorder(values, 60, 60, 60, 60, cv2.BORDER_CONSTANT, value=1000)
    assert levels_of(padded) == pytest.approx(levels_of(values), abs=10)


def test_a_sign_before_a_still_camera_is_scene():
    scene = cv2.putText(ground(0), "EXIT 12", (40, 120), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    rng = np.random.default_rng(0)
    images = [cv2.convertScaleAbs(scene * rng.uniform(0.8, 1) + rng.normal(0, 3, scene.shape)) for _ in range(16)]
    for image in images:
        cv2.circle(image, rng.integers(20, 220, 2).tolist(), 15, 230, -1)
    assert masks_of(images).rgb.is_whole


def test_smoke_that_drifts_before_a_still_camera_is_no_movement():
    scene = cv2.putText(ground(0), "EXIT 12", (40, 220), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    smoky = [np.vstack([ground(seed)[:180], scene[180:]]) for seed in range(1, 17)]
    masks = find_masks(lambda places: [(smoky[place], scene) for place in places], 16)
    assert masks.rgb.is_whole
    assert masks.ir.is_whole


@pytest.mark.parametrize("starts_x", [[150], [150, 156, 162], [5, 300]])
def test_lane_lines_that_the_flight_follows_are_not_graphics(starts_x):
    images = [ground(seed) for seed in range(16)]
    for image in images:
        for x in starts_x:
            cv2.line(image, (x, 0), (x + 60, 239), 250, 3)
    assert masks_of(images).rgb.is_whole


def test_a_counter_with_no_fixed_letter_is_found_beside_a_crosshair():
    def drawn(seed):
        image = cv2.drawMarker(ground(seed, (640, 480)), (320, 240), 255, cv2.MARKER_CROSS, 80, 2)
        digits = "".join(map(str, np.random.default_rng(seed).integers(10, size=8)))
        return cv2.putText(image, digits, (30 + 5 * (seed % 3), 50), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 2)

    images = [drawn(seed) for seed in range(20)]
    mask = masks_of(images).rgb
    assert max(mask.painted_out(image).max() for image in images) < 225


@pytest.mark.parametrize("folder", ["aligned/m3svd", "aligned/llvip", "raw/metu", "raw/metu_4k"])
def test_real_scenes_have_no_graphics(samples, folder):
    for camera in ("visible", "thermal"):
        images = [read_visible(path, grey=True) for path in sorted((samples / folder / camera).iterdir())]
        assert masks_of(images).rgb.is_whole
